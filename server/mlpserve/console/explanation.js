// Why the form's row gets its prediction: a bar for each feature's contribution.

import { explain } from "./api.js";
import { card, el } from "./dom.js";
import { counted, figure } from "./figures.js";

const BARS = 12;

export class Explanation {
  #model;
  #view = el("div");
  #latest = 0;

  constructor(model) {
    this.#model = model;
    const aside = el("span.soft", {}, "Shapley values of the form's row");
    this.element = card("why", "Why this prediction", aside, this.#view);
  }

  /** `row` is the form's row, or null if it has no prediction. */
  async show(row) {
    const turn = ++this.#latest;
    const drawn = row
      ? await explain(this.#model, [row]).then(bars, (error) => [el("p.fault", {}, error.message)])
      : [el("p.soft", {}, "The bars appear once the form has a prediction.")];
    if (turn === this.#latest) this.#view.replaceChildren(...drawn);
  }
}

function bars({ predictions: [prediction], baseline, contributions: [found] }) {
  const ranked = Object.entries(found).sort(([, a], [, b]) => Math.abs(b) - Math.abs(a));
  const rest = ranked.length > BARS ? ranked.splice(BARS - 1) : [];
  if (rest.length) {
    const sum = rest.reduce((total, [, value]) => total + value, 0);
    ranked.push([el("em", {}, counted(rest.length, "other feature")), sum]);
  }
  const values = [0, ...ranked.map(([, value]) => value)];
  const [low, spread] = [Math.min(...values), Math.max(...values) - Math.min(...values)];
  const place = (value) => `${((value - low) / (spread || 1)) * 100}%`;
  const rows = ranked.map(([name, value]) => {
    const [from, to] = [Math.min(value, 0), Math.max(value, 0)].map(place);
    const shown = Math.abs(value) > spread * 1e-6 ? value : 0;
    return el(
      "tr",
      {},
      el("th", { scope: "row" }, name),
      el(
        "td",
        {},
        el("div.bar", { "--from": from, "--to": to, "--at": place(0) }, el(value < 0 ? "i.down" : "i")),
      ),
      el("td.n", {}, shown > 0 && "+", figure(shown, { digits: 3 })),
    );
  });
  const [start, end] = [baseline, prediction].map((value) => figure(value, { spread }));
  return [
    el("p.soft", {}, `From a baseline of ${start}, the features move the prediction to ${end}.`),
    el("table", {}, el("tbody", {}, rows)),
  ];
}
