// The page: polls the server, and shows the model and version that the address names.

import { forgetKey, getJson, hasKey, place } from "./api.js";
import { el, fill } from "./dom.js";
import { ModelPage } from "./model.js";

const POLL_MS = 2000;
const part = (id) => document.getElementById(id);

let server = null;
let page = null;
let wake = () => {};

async function refresh() {
  server ??= await getJson("v2");
  const { status: models } = await getJson("v1/models");
  part("release").textContent = server.version;
  part("forget").hidden = !hasKey();
  part("app").hidden = false;

  const asked = place();
  const name = asked.name || page?.name || (models.find((one) => one.ready) ?? models[0])?.name;
  fill(
    part("models"),
    models.map((model) => link(model, model.name === name)),
  );
  const model = models.find((one) => one.name === name);
  document.title = model ? `${name} · mlpserve console` : "mlpserve console";
  if (!model) {
    page = null;
    return fill(part("model"), absence(name, models));
  }
  if (page?.name !== name) {
    page = new ModelPage(name, server);
    part("model").replaceChildren(...page.elements);
    part("models").querySelector("[aria-current]").scrollIntoView({ block: "nearest" });
  }
  await page.refresh(model, asked.version);
}

function link({ name, ready, live_version: live }, current) {
  return el(
    "a",
    { href: `#${name}`, "aria-current": current && "page" },
    el(`i.dot.${ready ? "good" : "bad"}`),
    el("b", {}, name),
    el("small", {}, live ? `version ${live} is live` : "no live version"),
  );
}

function absence(name, models) {
  const train = el("code", {}, "mlpserve train TABLE --target COLUMN");
  return el(
    "section.card.empty",
    {},
    el("h1", {}, name ? `There is no model “${name}”` : "No models yet"),
    models.length
      ? el("p.soft", {}, "Choose one from the list.")
      : el("p.soft", {}, "Run ", train, " and it appears here."),
  );
}

part("forget").addEventListener("click", forgetKey);
addEventListener("hashchange", () => wake());
document.addEventListener("visibilitychange", () => wake());

// One refresh at a time. A hidden tab asks for nothing.
for (;;) {
  const woken = new Promise((resolve) => (wake = resolve));
  try {
    await refresh();
    fill(part("trouble"));
  } catch (error) {
    server = null;
    fill(part("trouble"), `${error.message} What is shown may be out of date.`);
  }
  const timer = setTimeout(() => document.hidden || wake(), POLL_MS);
  await woken;
  clearTimeout(timer);
}
