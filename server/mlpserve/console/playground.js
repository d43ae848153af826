// Trying one version: the form, its prediction, the what-if curve, its explanation and the call to copy.

import { predict } from "./api.js";
import { Calls } from "./calls.js";
import { card, el, fill } from "./dom.js";
import { Explanation } from "./explanation.js";
import { figure, percent } from "./figures.js";
import { RowForm } from "./form.js";
import { WhatIf } from "./whatif.js";

const TYPING_MS = 120;

const precision = (lower, upper) => (lower ? { spread: upper[0] - lower[0] } : { digits: 6 });

export class Playground {
  #form;
  #other;
  #whatIf;
  #explanation;
  #calls;
  #result = el("div.result", { id: "result", role: "status" });
  #pending = el("small", { id: "pending", hidden: true }, "For earlier input. Updating…");
  #compared = el("p", { id: "compared" });
  #timer = null;
  #latest = 0; // a reply to any earlier request is dropped

  /** `before` is another version's `{ model, row }`. Its row is kept, and with `compare` it answers too. */
  constructor(model, server, before, compare) {
    this.model = model;
    this.#other = compare ? before : null;
    this.#whatIf = new WhatIf(model, server);
    this.#explanation = new Explanation(model);
    this.#calls = new Calls(model, server);
    this.#form = new RowForm(model, before?.row, () => {
      this.#begin();
      this.#timer = setTimeout(() => this.#send(), TYPING_MS);
    });
    const answer = [el("button", {}, "Predict"), this.#result, this.#compared, this.#pending];
    const form = el(
      "form",
      { novalidate: true, onsubmit: (event) => this.#submit(event) },
      this.#form.elements,
      el("div.answer", {}, answer),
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
    this.#form.focusFault();
  }

  get row() {
    return this.#form.read();
  }

  /** Mark what is shown as out of date, and return the turn of the reply that will replace it. */
  #begin() {
    clearTimeout(this.#timer);
    this.#pending.hidden = !this.#result.hasChildNodes();
    return ++this.#latest;
  }

  /** The other version's answer for `row`. A feature that only it has keeps its last value. */
  async #compare(row, value, turn) {
    const { model, row: last } = this.#other;
    const own = Object.keys(last).map((name) => [name, (Object.hasOwn(row, name) ? row : last)[name]]);
    const text = await predict(model, [Object.fromEntries(own)]).then(
      ({ predictions: [theirs], lower, upper }) => {
        const gap = `${figure(Math.abs(value - theirs))} ${value < theirs ? "lower" : "higher"}`;
        const shown = figure(theirs, precision(lower, upper));
        return value === theirs ? "the same" : `${shown}. This version is ${gap}`;
      },
      (error) => `no answer: ${error.message}`,
    );
    if (turn === this.#latest) fill(this.#compared, `Version ${model.version} gives ${text}.`);
  }

  async #send() {
    const turn = this.#begin();
    const { row } = this;
    const reply = await predict(this.model, [row]).catch((error) => error);
    if (turn !== this.#latest) return;
    const failed = reply instanceof Error;
    this.#form.remark(failed ? "fault" : "warning", (failed ? reply.details : reply.warnings) ?? []);
    fill(this.#result, failed ? this.#refusal(reply) : this.#answer(reply));
    fill(this.#compared);
    this.#pending.hidden = true;
    if (this.#other && !failed) this.#compare(row, reply.predictions[0], turn);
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
    const shown = (number) => figure(number, precision(lower, upper));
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
