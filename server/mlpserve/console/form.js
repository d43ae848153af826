// The row being tried: the important fields first and the rest folded, with a search and a paste box.

import { el, fill } from "./dom.js";
import { readEdits, saveEdits } from "./edits.js";
import { field } from "./fields.js";
import { counted } from "./figures.js";
import { parseRow } from "./paste.js";

const UNFOLDED = 8;

export class RowForm {
  #model;
  #changed;
  #edits;
  #fields = [];
  #first = el("div.group");
  #rest = el("div.group");
  #summary = el("summary");
  #fold = el("details", { id: "more" }, this.#summary, this.#rest);
  #none = el("p.soft", { hidden: true }, "No feature has that in its name.");
  #search = el("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Find a feature",
    oninput: () => this.#filter(),
  });

  /** `kept` is the row that another version's form held. `changed` is called after each edit. */
  constructor(model, kept, changed) {
    this.#model = model;
    this.#changed = changed;
    this.#edits = readEdits(model.name);
    const wide = model.ranked.length > UNFOLDED;
    const reset = el("button.quiet", { type: "button", onclick: () => this.#reset() }, "Reset");
    this.elements = [
      el("div.finder", {}, wide && this.#search, ...this.#pasteBox(reset)),
      el(`div.fields.${wide ? "many" : ""}`, {}, this.#first, wide && this.#fold, this.#none),
    ];
    this.#build({ ...model.typical, ...kept, ...Object.fromEntries(this.#edits) });
  }

  /** In the schema's order. */
  read() {
    return Object.fromEntries(this.#fields.map((one) => [one.feature.name, one.read()]));
  }

  /** Show each of the server's `remarks` beside its field. A fault is never left folded. */
  remark(kind, remarks) {
    const byFeature = new Map(remarks.map(({ feature, message }) => [feature, message]));
    for (const one of this.#fields) one.remark(kind, byFeature.get(one.feature.name));
    if (this.#rest.querySelector(".fault")) this.#fold.open = true;
  }

  focusFault() {
    const faulty = this.#fields.find(({ element }) => element.querySelector(".fault"));
    if (faulty?.element.hidden) {
      this.#search.value = "";
      this.#filter();
      this.#fold.open = true;
    }
    faulty?.control.focus();
  }

  #build(row) {
    const { schema, ranked, typical } = this.#model;
    this.#fields = schema.features.map((feature, index) => {
      const made = field(feature, index, row[feature.name], typical[feature.name]);
      made.element.addEventListener("input", () => this.#edit([[feature.name, made.read()]]));
      return made;
    });
    const elements = new Map(this.#fields.map(({ feature, element }) => [feature, element]));
    const ordered = ranked.map((feature) => elements.get(feature));
    this.#first.replaceChildren(...ordered.slice(0, UNFOLDED));
    this.#rest.replaceChildren(...ordered.slice(UNFOLDED));
    this.#filter();
  }

  #edit(pairs) {
    for (const [name, value] of pairs) this.#edits.set(name, value);
    saveEdits(this.#model.name, this.#edits);
    this.#changed();
  }

  #reset() {
    this.#edits.clear();
    this.#build(this.#model.typical);
    this.#edit([]);
  }

  #filter() {
    const plain = (text) => text.toLowerCase().replace(/[\s_-]/g, "");
    const wanted = plain(this.#search.value);
    for (const { feature, element } of this.#fields) {
      element.hidden = !plain(feature.name).includes(wanted);
    }
    const folded = [...this.#rest.children].filter(({ hidden }) => !hidden).length;
    fill(this.#summary, counted(folded, "more feature"));
    this.#fold.hidden = !folded;
    this.#fold.open = wanted !== "";
    this.#none.hidden = this.#fields.some(({ element }) => !element.hidden);
  }

  #pasteBox(reset) {
    const outcome = el("p", { id: "pasted", role: "status" });
    const text = el("textarea", {
      rows: 3,
      "aria-label": "A row as JSON or CSV",
      placeholder: "A JSON object, or a CSV header and one row",
      oninput: () => {
        try {
          fill(outcome, text.value.trim() && el("span.soft", {}, this.#paste(text.value)));
        } catch (error) {
          fill(outcome, el("span.fault", {}, error.message));
        }
      },
    });
    const box = el("div.paste", { hidden: true }, text, outcome);
    const onclick = () => {
      box.hidden = !box.hidden;
      toggle.setAttribute("aria-expanded", !box.hidden);
      text.focus();
    };
    const attributes = { type: "button", "aria-expanded": "false", onclick };
    const toggle = el("button.quiet", attributes, "Paste a row");
    return [toggle, reset, box];
  }

  #paste(text) {
    const { features } = this.#model.schema;
    const { values, unknown } = parseRow(text, features);
    this.#build({ ...this.read(), ...Object.fromEntries(values) });
    this.#edit(values);
    const ignored = unknown.length ? ` Ignored: ${unknown.join(", ")}.` : "";
    return `Filled ${values.size} of ${counted(features.length, "feature")}.${ignored}`;
  }
}
