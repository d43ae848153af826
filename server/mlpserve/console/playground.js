// Trying one version: the form, its prediction, the what-if curve, its explanation and the call to copy.

import { predict } from "./api.js";
import { Calls } from "./calls.js";
import { card, el, fill } from "./dom.js";
import { Explanation } from "./explanation.js";
import { field } from "./fields.js";
import { figure, percent } from "./figures.js";
import { WhatIf } from "./whatif.js";

const TYPING_MS = 120;

export class Playground {
  #fields;
  #whatIf;
  #explanation;
  #calls;
  #result = el("div.result", { id: "result", role: "status" });
  #timer = null;
  #latest = 0; // a reply to any earlier request is dropped

  /** `edits` maps names to what was typed for another version, so that versions can be compared. */
  constructor(model, server, edits = new Map()) {
    this.model = model;
    this.edits = edits;
    this.#whatIf = new WhatIf(model, server);
    this.#explanation = new Explanation(model);
    this.#calls = new Calls(model, server);
    this.#fields = model.schema.features.map((feature, index) => {
      const { name } = feature;
      const made = field(feature, index, edits.has(name) ? edits.get(name) : model.typical[name]);
      made.element.addEventListener("input", () => {
        edits.set(name, made.read());
        clearTimeout(this.#timer);
        this.#timer = setTimeout(() => this.#send(), TYPING_MS);
      });
      return made;
    });
    const form = el(
      "form",
      { novalidate: true, onsubmit: (event) => this.#submit(event) },
      el("div.fields", {}, ...this.#fields.map(({ element }) => element)),
      el("div.answer", {}, el("button", {}, "Predict"), this.#result),
    );
    this.elements = [
      card("predict", "Predict", el("span.soft", {}, `version ${model.version}`), form),
      this.#whatIf.element,
      this.#explanation.element,
      this.#calls.element,
    ];
    this.#send();
  }

  /** Whether the copied call must name the version in order to reach it. */
  pin(pinned) {
    this.#calls.show({ pinned });
  }

  async #submit(event) {
    event.preventDefault();
    await this.#send();
    this.#fields.find(({ control }) => control.ariaInvalid === "true")?.control.focus();
  }

  async #send() {
    clearTimeout(this.#timer);
    const turn = ++this.#latest;
    const row = Object.fromEntries(this.#fields.map((one) => [one.feature.name, one.read()]));
    const reply = await predict(this.model, [row]).catch((error) => error);
    if (turn !== this.#latest) return;
    const failed = reply instanceof Error;
    const remarks = (failed ? reply.details : reply.warnings) ?? [];
    const byFeature = new Map(remarks.map(({ feature, message }) => [feature, message]));
    for (const one of this.#fields) {
      one.remark(failed ? "fault" : "warning", byFeature.get(one.feature.name));
    }
    fill(this.#result, failed ? this.#refusal(reply) : this.#answer(reply));
    this.#calls.show({ row, reply: failed ? { error: reply.message } : reply });
    this.#whatIf.show(failed ? null : { row, prediction: reply.predictions[0] });
    this.#explanation.show(failed ? null : row);
  }

  #refusal({ message, details = [] }) {
    const names = details.map(({ feature }) => feature).filter(Boolean);
    const cause = names.length ? `Check ${names.join(", ")}.` : message;
    return [el("b.none", {}, "No prediction"), el("p.fault", {}, cause)];
  }

  #answer({ predictions: [value], lower, upper, warnings = [] }) {
    const spread = lower ? upper[0] - lower[0] : 0;
    const shown = (number) => figure(number, { spread, digits: lower ? 4 : 6 });
    const { nominal, coverage } = this.model.intervals ?? {};
    const { scoredOn } = this.model;
    const name = nominal ? `${percent(nominal)} interval` : "Interval";
    const unusual = warnings.map(({ feature }) => feature).filter(Boolean);
    return [
      el("small", {}, this.model.schema.target ?? "prediction"),
      el("b", { id: "prediction" }, shown(value)),
      lower && el("p", { id: "interval" }, `${name}: ${shown(lower[0])} to ${shown(upper[0])}`),
      Number.isFinite(coverage) &&
        el("small", {}, `Intervals held ${percent(coverage)} of ${scoredOn} rows`),
      unusual.length > 0 && el("p.warning", {}, `Unlike the training rows: ${unusual.join(", ")}.`),
    ];
  }
}
