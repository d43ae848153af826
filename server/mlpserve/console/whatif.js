// The prediction as one feature moves, while the others stay as they are in the form.

import { predict } from "./api.js";
import { curve, ranges } from "./charts.js";
import { card, el } from "./dom.js";
import { inYears } from "./figures.js";

const POINTS = 101;
const LEVELS = 30;
const HOUR_MS = 3_600_000;

export class WhatIf {
  #model;
  #limit;
  #choice;
  #view = el("div.view");
  #current = null;
  #latest = 0;

  constructor(model, server) {
    this.#model = model;
    this.#limit = server.limits.request_rows;
    const features = model.ranked;
    const options = features.map(({ name }) => el("option", {}, name));
    this.#choice = el(
      "select",
      { id: "moving", onchange: () => this.show(this.#current) },
      options,
    );
    this.#choice.selectedIndex = Math.max(
      features.findIndex(({ kind }) => kind === "number"),
      0,
    );
    const chooser = el("div.chooser", {}, el("label", { for: "moving" }, "Vary"), this.#choice);
    this.element = card("what-if", "What if", chooser, this.#view);
  }

  /** `current` is the form's row and its prediction, or null if it has none. */
  async show(current) {
    this.#current = current;
    const turn = ++this.#latest;
    const drawn = current
      ? await this.#draw(current).catch((error) => el("p.fault", {}, error.message))
      : el("p.soft", {}, "The curve appears once the form has a prediction.");
    if (turn === this.#latest) this.#view.replaceChildren(drawn);
  }

  async #draw({ row, prediction }) {
    const { target } = this.#model.schema;
    const feature = this.#model.ranked[this.#choice.selectedIndex];
    const sweep = SWEEPS[feature.kind](feature, row[feature.name]);
    const rows = sweep.values.map((value) => ({ ...row, [feature.name]: value }));
    const replies = [];
    for (let at = 0; at < rows.length; at += this.#limit) {
      replies.push(await predict(this.#model, rows.slice(at, at + this.#limit)));
    }
    const [y, lower, upper] = ["predictions", "lower", "upper"].map(
      (key) => replies[0][key] && replies.flatMap((reply) => reply[key]),
    );
    return sweep.chart({ ...sweep, y, lower, upper, prediction, up: target ?? "prediction" });
  }
}

/** Across the training range, or else the declared limits, and as far as the form's own value. */
function number({ name, seen, minimum, maximum, whole }, value) {
  const centre = value ?? seen?.[0] ?? minimum ?? maximum ?? 0;
  const reach = Math.abs(centre) || 1;
  const around = [minimum ?? centre - reach, maximum ?? centre + reach];
  const [from, to] = seen && seen[1] > seen[0] ? seen : around;
  const low = Math.max(Math.min(from, centre), minimum ?? -Infinity);
  const high = Math.min(Math.max(to, centre), maximum ?? Infinity);
  const count = whole ? Math.max(Math.min(Math.ceil(high - low) + 1, POINTS), 2) : POINTS;
  const x = steps(count, (at) => {
    const exact = low + ((high - low) * at) / (count - 1);
    return Math.min(Math.max(whole ? Math.round(exact) : exact, low), high);
  });
  // The nearest point moves onto the form's value, so that the curve passes through its answer.
  if (value !== null && high > low) {
    x[Math.round(((value - low) / (high - low)) * (count - 1))] = value;
  }
  const label = inYears({ seen }) ? String : null;
  return { chart: curve, values: x, x, across: name, here: value, label, leastStep: whole ? 1 : 0 };
}

function category({ levels }, value) {
  const values = levels.slice(0, LEVELS);
  if (value !== null && !values.includes(value)) values.push(value);
  return { chart: ranges, values, here: value, unlisted: levels.length - values.length };
}

/** Onward from the form's time, through the shortest cycle that the model knows. */
function time({ name, parts, utc }, value) {
  const hourly = parts.includes("hour");
  const yearly = parts.includes("month") || parts.includes("day_of_year");
  const span = hourly ? (parts.includes("weekday") ? 168 : 24) : yearly ? 365 : 7;
  // Read and written as UTC, so that the browser's own zone shifts nothing.
  const given = /^\d{4}-\d\d-\d\d/.test(value) ? Date.parse(value.replace(/(T.*?)Z?$/, "$1Z")) : NaN;
  const start = Number.isNaN(given) ? Math.floor(Date.now() / HOUR_MS) * HOUR_MS : given;
  const moment = (at) => new Date(start + at * HOUR_MS * (hourly ? 1 : 24)).toISOString();
  const x = steps(span + 1, (at) => at);
  const values = x.map((at) => moment(at).slice(0, 19) + (utc ? "Z" : ""));
  const label = (at) => moment(at).slice(0, hourly ? 16 : 10).replace("T", " ");
  const [from, to] = span === 24 ? [11, 16] : hourly ? [5, 10] : [0, 10];
  const tickLabel = (at) => moment(at).slice(from, to);
  const across = `${name}, from ${label(0)}${utc ? " UTC" : ""}`;
  const here = Number.isNaN(given) ? null : 0;
  const leastStep = span === 168 ? 24 : 1;
  return { chart: curve, values, x, across, here, label, tickLabel, leastStep };
}

/** The form's text, and that text without each of its words in turn. */
function text(_, value) {
  const words = value?.split(/\s+/) ?? [];
  const shorter = words.slice(0, LEVELS).map((_, at) => words.toSpliced(at, 1).join(" "));
  const values = [...new Set([value ?? "", ...shorter.filter(Boolean)])];
  return { chart: ranges, values, here: value, unlisted: 0 };
}

function clock({ name }) {
  const x = steps(96, (at) => at / 4);
  const values = x.map((hours) => new Date(hours * HOUR_MS).toISOString().slice(11, 16));
  return { chart: curve, values, x, across: `${name}, hour of the day`, here: null };
}

function duration({ name, seen }) {
  return { ...number({ name, seen }, null), across: `${name}, seconds` };
}

const steps = (length, value) => Array.from({ length }, (_, at) => value(at));

const SWEEPS = { number, category, time, text, clock, duration };
