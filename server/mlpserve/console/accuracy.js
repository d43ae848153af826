// One version's live accuracy: its status, its scores beside training's, and its error by period.

import { history } from "./charts.js";
import { el } from "./dom.js";
import { counted, figure, percent } from "./figures.js";

const BADGES = { healthy: "good", degraded: "bad", too_few_rows: "" };
const SOURCES = {
  test: "on test rows",
  validation: "on validation rows",
  recalibration: "when recalibrated",
  first_rows: "on its first rows",
};

const share = (value) => (Number.isFinite(value) ? percent(value) : figure(NaN));

export function accuracyView(report) {
  const { version, status, message, rows, expected, periods, segments, unmatched } = report;
  const head = el(
    "p.soft",
    {},
    el(`span.badge.${BADGES[status]}`, {}, status === "too_few_rows" ? "unknown" : status),
    ` ${message[0].toUpperCase()}${message.slice(1)}.`,
    unmatched > 0 && ` No prediction matches ${counted(unmatched, "actual value")}.`,
  );
  if (!rows) return head;

  const beside = (key, show) =>
    Number.isFinite(expected[key]) && `${show(expected[key])} ${SOURCES[expected.source] ?? ""}`;
  const tile = (title, value, detail) =>
    el("div.tile", {}, el("small", {}, title), el("p", {}, el("b", {}, value)), el("small", {}, detail));
  return [
    head,
    el(
      "div.tiles",
      {},
      tile("RMSE", figure(report.rmse), beside("rmse", figure)),
      tile("MAE", figure(report.mae), beside("mae", figure)),
      tile("Bias", figure(report.bias), "prediction less actual"),
      report.coverage !== null && tile("Coverage", share(report.coverage), beside("coverage", share)),
    ),
    el("p.soft", {}, `The scores are of version ${version}'s latest ${counted(rows, "row")}.`),
    history(periods, report.period_seconds, expected.rmse),
    segments.length > 0 && segmentTable(segments),
  ];
}

function segmentTable(segments) {
  const headings = ["Rows", "RMSE", "Bias", "Coverage"].map((text) => el("th.n", { scope: "col" }, text));
  const body = segments.map(({ feature, level, rows, rmse, bias, coverage }) =>
    el(
      "tr",
      {},
      el("th", { scope: "row" }, el("span.soft", {}, feature), " ", level ?? el("em", {}, "missing")),
      [figure(rows), figure(rmse), figure(bias), share(coverage)].map((text) => el("td.n", {}, text)),
    ),
  );
  const head = el("tr", {}, el("th", { scope: "col" }, "Worst segments"), headings);
  return el("table", {}, el("thead", {}, head), el("tbody", {}, body));
}
