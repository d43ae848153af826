// Charts. Everything is placed in percent, so they stretch to any width with no script.

import { el, svg } from "./dom.js";
import { counted, figure, roundStep } from "./figures.js";

const STRETCHED = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };
// Characters that the labels under a chart can take. The style sheet shows one of the two sets.
const ROOM_ACROSS = { narrow: 28, wide: 50 };
const MOVES = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  PageDown: -10,
  PageUp: 10,
};

class Axis {
  constructor(values, margin = 0) {
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const flat = high - low <= Math.abs(high) * 1e-13;
    const room = flat ? Math.abs(high) / 10 || 1 : (high - low) * margin;
    this.low = low - room;
    this.spread = high - low + 2 * room;
  }

  /** From 0 to 100. */
  place(value) {
    return Number((((value - this.low) / this.spread) * 100).toFixed(2));
  }

  label(value) {
    return figure(value, { spread: this.spread });
  }

  /** With a `unit`, they are whole multiples of it. */
  ticks(most, unit = 0) {
    const least = this.spread / most;
    const step = unit ? unit * roundStep(Math.max(least / unit, 1)) : roundStep(least);
    const first = Math.ceil(this.low / step);
    const length = Math.floor((this.low + this.spread) / step) - first + 1;
    return Array.from({ length }, (_, at) => (first + at) * step);
  }
}

const longest = (axis) => Math.max(...axis.ticks(7).map((tick) => axis.label(tick).length));

const key = (kind, text) => el("span.key", {}, el(`i.${kind}`), text);

function gridLines(height) {
  return height.ticks(7).map((tick) => {
    const y = `${100 - height.place(tick)}%`;
    return [
      svg("line", { class: "grid", x2: "100%", y1: y, y2: y }),
      svg("text", { x: -8, y, dy: 4, "text-anchor": "end" }, height.label(tick)),
    ];
  });
}

/** `y` against `x`, in a band from `lower` to `upper`. Pointer and arrow keys read values off it. */
export function curve({ x, y, lower, upper, across, up, here, prediction, ...naming }) {
  const along = new Axis(x);
  const label = naming.label ?? ((value) => along.label(value));
  const { tickLabel = label, leastStep } = naming;
  const widest = Math.max(...along.ticks(7, leastStep).map((tick) => tickLabel(tick).length), 1);
  const height = new Axis([...y, ...(lower ?? []), ...(upper ?? []), prediction], 0.05);
  const left = (value) => `${along.place(value)}%`;
  const top = (value) => `${100 - height.place(value)}%`;
  const points = (values) =>
    values.map((v, at) => `${along.place(x[at])},${100 - height.place(v)}`);

  const rule = svg("line", { class: "rule", y2: "100%" });
  const spot = svg("circle", { class: "spot", r: 4 });
  const drawing = svg(
    "svg",
    { "aria-hidden": "true" },
    gridLines(height),
    Object.entries(ROOM_ACROSS).map(([screen, room]) =>
      along.ticks(Math.min(Math.max(room / (widest + 1), 2), 8), leastStep).map((tick) => {
        const place = { x: left(tick), y: "100%", dy: 18, "text-anchor": "middle" };
        return svg("text", { class: screen, ...place }, tickLabel(tick));
      }),
    ),
    svg(
      "svg",
      STRETCHED,
      lower &&
        svg("polygon", { class: "band", points: [...points(lower), ...points(upper).reverse()] }),
      svg("polyline", { class: "line", points: points(y) }),
    ),
    rule,
    spot,
    here !== null && svg("circle", { class: "here", r: 5.5, cx: left(here), cy: top(prediction) }),
  );

  const reading = el("span.reading");
  const plot = el(
    "div.plot",
    {
      tabindex: 0,
      role: "slider",
      "aria-label": `${up} against ${across}`,
      "aria-valuemin": 0,
      "aria-valuemax": x.length - 1,
      "--left": `${longest(height) + 1.5}ch`,
      "--right": `${widest / 2 + 0.5}ch`,
      onpointermove: follow,
      onpointerdown: follow,
      onkeydown: step,
    },
    drawing,
  );

  function point(wanted) {
    const at = Math.min(Math.max(Math.round(wanted), 0), x.length - 1);
    const interval = lower ? ` (${height.label(lower[at])} to ${height.label(upper[at])})` : "";
    plot.ariaValueNow = at;
    plot.ariaValueText = `At ${label(x[at])}: ${height.label(y[at])}${interval}`;
    reading.textContent = plot.ariaValueText;
    for (const name of ["x1", "x2"]) rule.setAttribute(name, left(x[at]));
    spot.setAttribute("cx", left(x[at]));
    spot.setAttribute("cy", top(y[at]));
  }

  function follow({ clientX }) {
    const box = drawing.getBoundingClientRect();
    point(((clientX - box.left) / box.width) * (x.length - 1));
  }

  function step(event) {
    const move = { ...MOVES, Home: -x.length, End: x.length }[event.key];
    if (!move) return;
    event.preventDefault();
    point(Number(plot.ariaValueNow) + move);
  }

  point((along.place(here ?? x[0]) / 100) * (x.length - 1));
  return el(
    "figure.curve",
    {},
    el("div.axis.up", {}, el("span", {}, up), reading),
    plot,
    el("div.axis.across", {}, across),
    el(
      "figcaption",
      {},
      key("line", "prediction"),
      lower && key("band", "interval"),
      here !== null && key("here", "the form's row"),
    ),
  );
}

/** One row for each of `values`: a dot at its `y`, on a bar from `lower` to `upper`. */
export function ranges({ values, y, lower, upper, up, here, unlisted }) {
  const axis = new Axis([...y, ...(lower ?? []), ...(upper ?? [])], 0.05);
  const rows = values.map((value, at) => {
    const [from, middle, to] = [lower ?? y, y, upper ?? y].map((all) => `${axis.place(all[at])}%`);
    const interval = lower && `${axis.label(lower[at])} to ${axis.label(upper[at])}`;
    return el(
      "tr",
      {},
      el("th", { scope: "row" }, value),
      el("td.track", { "--from": from, "--at": middle, "--to": to }, [
        el("i.band"),
        el(value === here ? "i.here" : "i.spot"),
      ]),
      el("td.n", {}, axis.label(y[at]), interval && el("small", {}, interval)),
    );
  });
  const more = unlisted ? `; ${figure(unlisted)} more are not shown` : "";
  const caption = el("caption.axis", {}, `${up} for each category${more}`);
  return el("div.scroll", { tabindex: 0 }, el("table.ranges", {}, caption, el("tbody", {}, rows)));
}

/** Each period's RMSE as a bar and its bias as a dot, under a line at the `expected` RMSE. */
export function history(periods, seconds, expected) {
  const starts = periods.map(({ start }) => Date.parse(start) / 1000);
  const end = starts.at(-1) + seconds;
  const along = new Axis([starts[0], end]);
  const measured = periods.flatMap(({ rmse, bias }) => [rmse, bias]);
  const height = new Axis([0, expected ?? 0, ...measured], 0.05);
  const top = (value) => `${100 - height.place(value)}%`;
  const clock = (time) => new Date(time * 1000).toISOString().replace("T", " ");
  const [from, to] = seconds >= 86_400 ? [0, 10] : seconds >= 60 ? [5, 16] : [11, 19];
  const slot = (seconds / along.spread) * 100;
  const width = Math.min(slot * 0.8, 8);

  const marks = periods.map(({ rows, rmse, bias }, at) => {
    const middle = along.place(starts[at] + seconds / 2);
    const scores = `RMSE ${figure(rmse)}, bias ${figure(bias)}, ${counted(rows, "row")}`;
    return svg(
      "g",
      {},
      svg("title", {}, `${clock(starts[at]).slice(0, 19)}: ${scores}`),
      svg("rect", {
        class: "column",
        x: `${middle - width / 2}%`,
        y: top(rmse),
        width: `${width}%`,
        height: `${height.place(rmse) - height.place(0)}%`,
      }),
      svg("circle", { class: "here", r: 4.5, cx: `${middle}%`, cy: top(bias) }),
    );
  });
  const label = (time, x, anchor) =>
    svg("text", { x, y: "100%", dy: 18, "text-anchor": anchor }, clock(time).slice(from, to));
  const known = Number.isFinite(expected);
  const drawing = svg(
    "svg",
    { role: "img", "aria-label": `RMSE and bias in ${counted(periods.length, "period")}` },
    gridLines(height),
    marks,
    known && svg("line", { class: "aim", x2: "100%", y1: top(expected), y2: top(expected) }),
    label(starts[0], 0, "start"),
    label(end, "100%", "end"),
  );
  return el(
    "figure",
    {},
    el("div.plot", { "--left": `${longest(height) + 1.5}ch`, "--right": "1ch" }, drawing),
    el("div.axis.across", {}, "time of the prediction (UTC)"),
    el("figcaption", {}, key("column", "RMSE"), key("here", "bias"), known && key("aim", "expected RMSE")),
  );
}

/** A bar for each of `values`, the latest at the right of `slots`. NaN leaves a gap. */
export function sparkline(values, slots) {
  const most = Math.max(...values.filter(Number.isFinite), 0) || 1;
  const width = 100 / slots;
  const bars = values.map((value, at) => {
    const height = Math.max((value / most) * 100, 3);
    const x = (slots - values.length + at) * width;
    return value > 0 && svg("rect", { x, y: 100 - height, width: width * 0.7, height });
  });
  return svg("svg", { ...STRETCHED, class: "spark", "aria-hidden": "true" }, bars);
}
