// A model's request rate, latency and batch size, from the change between two reads of /metrics.

import { sparkline } from "./charts.js";
import { card, el, fill } from "./dom.js";
import { figure } from "./figures.js";

const SLOTS = 45;
const LEAST_SECONDS = 1;
const STALE_SECONDS = 30; // a longer gap, as in a hidden tab, says nothing about the present
// These families' labels hold no user's text, so they need no unescaping.
const SAMPLE = /^mlpserve_(requests_total|request_seconds_\w+|batch_rows_\w+)\{(.*)\} (\S+)$/gm;

export class Traffic {
  #name;
  #tiles = el("div.tiles");
  #before = null;
  #history = [];

  constructor(name) {
    this.#name = name;
    const scope = el("span.soft", {}, "every version, over REST and gRPC");
    this.element = card("traffic", "Traffic", scope, this.#tiles);
  }

  add(text, seconds) {
    const samples = new Map();
    for (const [, family, labels, value] of text.matchAll(SAMPLE)) {
      if (labels.includes(`model="${this.#name}"`))
        samples.set(`${family} ${labels}`, Number(value));
    }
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
