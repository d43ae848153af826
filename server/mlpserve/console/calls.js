// The form's call in each client's words, ready to copy.

import { hasKey } from "./api.js";
import { card, el, fill } from "./dom.js";
import { SNIPPETS } from "./snippets.js";

export class Calls {
  #model;
  #server;
  #state = { client: "curl", pinned: false, row: null, reply: null };
  #code = el("pre", { id: "snippet", tabindex: 0, role: "region", "aria-label": "The call" });
  #note = el("p.soft");
  #copied = el("span.soft", { role: "status" });

  constructor(model, server) {
    this.#model = model;
    this.#server = server;
    const choices = Object.keys(SNIPPETS).map((client) => {
      const checked = client === this.#state.client;
      const onchange = () => this.show({ client });
      return el(
        "label",
        {},
        el("input", { type: "radio", name: "client", checked, onchange }),
        client,
      );
    });
    const tools = el(
      "div.tools",
      {},
      this.#copied,
      el("div.segments", { role: "radiogroup", "aria-label": "Client" }, choices),
      el("button.quiet", { onclick: () => this.#copy() }, "Copy"),
    );
    this.element = card("call", "The same call", tools, this.#code, this.#note);
  }

  show(changes) {
    const { client, pinned, row, reply } = Object.assign(this.#state, changes);
    if (!row) return;
    const text = SNIPPETS[client]({
      name: this.#model.name,
      version: pinned ? this.#model.version : "",
      pairs: this.#model.schema.features.map((feature) => [feature, row[feature.name]]),
      keyed: hasKey(),
      grpcPort: this.#server.grpc_port,
    });
    if (text !== this.#code.textContent) fill(this.#copied);
    fill(this.#code, text);
    const notes = {
      curl: ["Reply: ", el("code", {}, JSON.stringify(reply))],
      Python: [el("code", {}, "predict_detailed"), " also returns the interval and the warnings."],
      grpcurl: "Each output comes back as a little-endian float64, in base64.",
    };
    const key = hasKey() && ["Set ", el("code", {}, "API_KEY"), " in your environment first. "];
    fill(this.#note, key, notes[client]);
  }

  async #copy() {
    try {
      await navigator.clipboard.writeText(this.#code.textContent);
      fill(this.#copied, "Copied");
    } catch {
      // Browsers offer the clipboard only over HTTPS and on localhost.
      getSelection().selectAllChildren(this.#code);
      fill(this.#copied, "Selected: press Ctrl+C");
    }
  }
}
