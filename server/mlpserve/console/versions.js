// The table of a model's versions.

import { ROOT, hasKey, modelPath } from "./api.js";
import { el } from "./dom.js";
import { figure, percent } from "./figures.js";

const SCORES = { rmse: "RMSE", mae: "MAE", r2: "R²" };
// The rows that a score can come from, the most telling first. "table" is an import's.
const PARTS = ["recalibration", "test", "validation", "table", "train"];
const TONES = { live: "good", canary: "warn", refused: "bad" };

export function versionTable(status, manifests, shown) {
  const byVersion = new Map(manifests.map((manifest) => [manifest.version, manifest]));
  const heading = (text, kind = "") => el(`th.${kind}`, { scope: "col" }, text);
  const headings = [
    ["Version", "State", "Scored on"].map((text) => heading(text)),
    Object.values(SCORES).map((text) => heading(text, "n")),
    ["Device", "Created (UTC)", "Report"].map((text) => heading(text)),
  ];
  const rows = status.versions
    .toReversed()
    .map((one) => row(status, one, byVersion.get(one.version), one.version === shown));
  return el("table", {}, el("thead", {}, el("tr", {}, headings)), el("tbody", {}, rows));
}

function row(status, { version, role, share, device, error }, manifest, shown) {
  // A version that is loaded serves on, whatever becomes of its files.
  if (!device && !error && manifest?.error) [role, error] = ["refused", manifest.error];
  const idle = Number(version) > Number(status.live_version) ? "waiting" : "earlier";
  const state = { spare: idle, canary: `canary ${percent(share)}` }[role] ?? role;
  const href = `#${status.name}/${version}`;
  const link = { href, "aria-label": `Try version ${version}`, "aria-current": shown && "true" };
  const head = [
    el("th", { scope: "row" }, el(error ? "span.pick" : "a.pick", error ? {} : link, version)),
    el("td.state", {}, el(`span.badge.${TONES[role] ?? ""}`, {}, state)),
  ];
  if (error) return el("tr", {}, head, el("td.reason", { colspan: 7 }, error));

  const metrics = manifest?.metrics ?? {};
  const part = PARTS.find((key) => key in metrics);
  const cell = (label, kind, ...content) => el(`td.${kind}`, { "data-label": label }, content);
  return el(
    "tr",
    {},
    head,
    cell("Scored on", "", part ? `${part} rows` : "–"),
    Object.entries(SCORES).map(([key, label]) => cell(label, "n", figure(metrics[part]?.[key]))),
    cell("Device", "", device ? el("span", { title: device.reason }, device.name) : "not loaded"),
    cell("Created (UTC)", "created", manifest?.created?.slice(0, 16).replace("T", " ") ?? "–"),
    el("td.report", {}, manifest?.report ? reportLink(status.name, version) : "none"),
  );
}

function reportLink(name, version) {
  const path = hasKey()
    ? `console/report.html#${name}/${version}`
    : `${modelPath(name, version)}/report`;
  const attributes = { href: new URL(path, ROOT), "aria-label": `Report of version ${version}` };
  return el("a", attributes, "Report");
}
