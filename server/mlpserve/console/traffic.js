// A model's request rate, latency and batch size, from the change between two reads of /metrics.

import { sparkline } from "./charts.js";
import { card, el, fill } from "./dom.js";
import { counted, figure } from "./figures.js";

const SLOTS = 45;
const LEAST_SECONDS = 1;
const STALE_SECONDS = 30; // a longer gap, as in a hidden tab, says nothing about the present
// These families' labels hold no user's text, so they need no unescaping.
const SAMPLE = /^mlpserve_(requests_total|request_seconds_\w+|batch_rows_\w+)\{(.*)\} (\S+)$/gm;

const OUTCOMES = {
  ok: "answered",
  invalid: "with invalid input",
  unauthenticated: "without a valid key (401)",
  not_found: "for an unknown model or version (404)",
  overloaded: "refused under load (429)",
};

export class Traffic {
  #name;
  #tiles = el("div.tiles");
  #totals = el("div", { id: "totals" });
  #before = null;
  #history = [];

  constructor(name) {
    this.#name = name;
    const scope = el("span.soft", {}, "every version, over REST and gRPC");
    this.element = card("traffic", "Traffic", scope, this.#tiles, this.#totals);
  }

  add(text, seconds) {
    const [samples, unrouted] = [new Map(), new Map()];
    for (const [, family, labels, value] of text.matchAll(SAMPLE)) {
      const key = `${family} ${labels}`;
      if (labels.includes(`model="${this.#name}"`)) samples.set(key, Number(value));
      else if (labels.includes('model=""')) unrouted.set(key, Number(value));
    }
    const [own, lost] = [samples, unrouted].map(outcomes);
    fill(
      this.#totals,
      el("p.soft", {}, `Since the server started: ${own || "no requests"}.`),
      lost && el("p.warning", {}, `Refused before reaching any model: ${lost}.`),
    );
    const elapsed = seconds - this.#before?.seconds;
    if (elapsed < LEAST_SECONDS) return;
    if (elapsed < STALE_SECONDS) {
      const latest = measure(samples, this.#before.samples, elapsed);
      this.#history = [...this.#history, latest].slice(-SLOTS);
    } else {
      this.#history = [];
    }
    this.#before = { samples, seconds };
    this.#draw();
  }

  #draw() {
    const { rate, failures, latency, slowest, batch } = this.#history.at(-1) ?? {};
    const short = (value) => figure(value, { digits: 3 });
    const tile = (key, title, value, unit, detail) =>
      el(
        "div.tile",
        { id: key },
        el("small", {}, title),
        el("p", {}, el("b", {}, short(value)), " ", el("span.soft", {}, unit)),
        sparkline(
          this.#history.map((past) => past[key]),
          SLOTS,
        ),
        el("small", {}, rate === undefined ? "measuring" : detail),
      );
    const tail = Number.isFinite(slowest)
      ? `99% within ${short(slowest)} ms`
      : "over 1% are very slow";
    fill(
      this.#tiles,
      tile(
        "rate",
        "Requests",
        rate,
        "a second",
        failures ? `${short(failures)} a second fail` : "none fail",
      ),
      tile("latency", "Mean latency", latency, "ms", latency >= 0 ? tail : "idle"),
      tile("batch", "Mean batch", batch, "rows", batch >= 0 ? "in each call of the model" : "idle"),
    );
  }
}

/** Such as "12 requests answered, 1 request with invalid input". */
function outcomes(samples) {
  const counts = new Map();
  for (const [key, count] of samples) {
    const outcome = /^requests_total .*outcome="(\w+)"/.exec(key)?.[1];
    if (outcome && count) counts.set(outcome, (counts.get(outcome) ?? 0) + count);
  }
  const worded = (outcome) => OUTCOMES[outcome] ?? `ended as ${outcome.replaceAll("_", " ")}`;
  return [...counts]
    .sort(([, a], [, b]) => b - a)
    .map(([outcome, count]) => `${counted(count, "request")} ${worded(outcome)}`)
    .join(", ");
}

function measure(samples, before, elapsed) {
  // A count that fell has started again from 0, with its server.
  const rises = [...samples].map(([key, value]) => {
    const earlier = before.get(key) ?? 0;
    return [key, value < earlier ? value : value - earlier];
  });
  const total = (family, label = "") =>
    rises.reduce(
      (sum, [key, rise]) => sum + (key.startsWith(family) && key.includes(label) ? rise : 0),
      0,
    );

  const [requests, timed] = [total("requests_total"), total("request_seconds_count")];
  const bounds = rises.map(([key]) => /^request_seconds_bucket .*le="([\d.e-]+)"/.exec(key)?.[1]);
  const wideEnough = [...new Set(bounds)].filter(
    (bound) => bound && total("request_seconds_bucket", `le="${bound}"`) >= 0.99 * timed,
  );
  return {
    rate: requests / elapsed,
    failures: (requests - total("requests_total", 'outcome="ok"')) / elapsed,
    latency: (1000 * total("request_seconds_sum")) / timed,
    slowest: 1000 * Math.min(...wideEnough),
    batch: total("batch_rows_sum") / total("batch_rows_count"),
  };
}
