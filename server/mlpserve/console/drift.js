// Each feature's recent values against training, the most changed first.

import { el } from "./dom.js";
import { counted, figure } from "./figures.js";

const FULL_BAR = 4; // thresholds

export function driftView(report) {
  const { version, status, message, rows, threshold, features, prediction, unmeasured } = report;
  if (!features) return el("p.soft.sentence", {}, `${message}.`);

  function row(name, { score, drifted }) {
    const length = `${Math.min(score / threshold / FULL_BAR, 1) * 100}%`;
    return el(
      drifted ? "tr.drifted" : "tr",
      {},
      el("th", { scope: "row" }, name),
      el("td.meter", { "--to": length, "--at": `${100 / FULL_BAR}%` }, el("i")),
      el("td.n", {}, score.toFixed(2)),
      el("td", {}, el(`span.badge.${drifted ? "bad" : ""}`, {}, drifted ? "drifted" : "stable")),
    );
  }

  const ranked = Object.entries(features).sort(([, a], [, b]) => b.score - a.score);
  const body = [
    row(el("em", {}, "the prediction"), prediction),
    ranked.map((pair) => row(...pair)),
  ];
  return [
    el(
      "p.soft",
      {},
      el(`span.badge.${status === "drifted" ? "bad" : ""}`, {}, status),
      ` Version ${version}'s latest ${counted(rows, "row")}. Each bar is a population stability`,
      ` index; past the mark at ${figure(threshold)} is drift.`,
      unmeasured.length > 0 && ` Not measured, since dates always move on: ${unmeasured.join(", ")}.`,
      " Stable inputs do not show that the predictions are accurate.",
    ),
    el("table", {}, el("tbody", {}, body)),
  ];
}
