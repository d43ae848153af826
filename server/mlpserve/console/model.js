// One model's page: its versions and traffic, and one version's form, accuracy and drift.

import { accuracyView } from "./accuracy.js";
import { getJson, getText, modelPath } from "./api.js";
import { card, el, fill } from "./dom.js";
import { driftView } from "./drift.js";
import { counted } from "./figures.js";
import { Playground } from "./playground.js";
import { Traffic } from "./traffic.js";
import { versionTable } from "./versions.js";

const DRIFT_MS = 10_000; // it changes slowly, and is dear to ask of the server
const ACCURACY_MS = 30_000; // each look may make the server read every record of the model
const DAMAGED_MS = 30_000; // each look makes the server read every bundle of the model

export class ModelPage {
  #server;
  #about = el("p.soft");
  #trouble = el("p.notice.bad", { role: "alert" });
  #versions = el("div.scroll");
  #trying = el("div.trying");
  #accuracy = el("div");
  #accuracyAsked = { version: null, due: 0 };
  #drift = el("div");
  #driftDue = 0;
  #traffic;
  #playground = null;
  #asked = null;
  #manifests = { listed: null, due: 0, versions: [] };

  constructor(name, server) {
    this.name = name;
    this.#server = server;
    this.#traffic = new Traffic(name);
    this.elements = [
      el("header.title", {}, el("h1", {}, name), this.#about),
      this.#trouble,
      card("versions", "Versions", null, this.#versions),
      this.#trying,
      this.#traffic.element,
      card("accuracy", "Live accuracy", null, this.#accuracy),
      card("drift", "Drift against training", null, this.#drift),
    ];
  }

  /** `status` is the model's entry in /v1/models. With no `asked` version, follow the live one. */
  async refresh(status, asked) {
    const version = asked || status.live_version;
    const loaded = status.versions.find((one) => one.version === version)?.checksum;
    const shown = this.#playground?.model;
    if (loaded && shown?.version === version && shown.checksum !== loaded) this.#forget();
    await this.#readManifests(status);
    const manifest = this.#manifests.versions.find((one) => one.version === version);
    fill(this.#versions, versionTable(status, this.#manifests.versions, version));
    this.#traffic.add(await getText("metrics"), performance.now() / 1000);
    try {
      if (!version) throw new Error(status.error ?? "No version of this model is live.");
      await this.#open(version, manifest, asked !== this.#asked);
      this.#asked = asked;
      const canary = status.versions.some(({ role }) => role === "canary");
      this.#playground.pin(canary || version !== status.live_version);
      this.#readAccuracy(version); // not awaited, since it can take seconds
      await this.#readDrift(version);
      const failing = status.versions.find((one) => one.device_fault);
      fill(this.#trouble, status.error ?? failing?.device_fault);
    } catch (error) {
      fill(this.#trouble, error.message);
      this.#driftDue = 0;
      this.#accuracyAsked = { version: null, due: 0 };
      fill(this.#accuracy, el("p.soft", {}, "Nothing to measure."));
      fill(this.#drift, el("p.soft", {}, "Nothing to compare."));
      if (this.#playground?.model.version !== version) this.#close();
    }
  }

  /** Manifests are read again when the versions change, or if a copy may have been under way. */
  async #readManifests(status) {
    const listed = status.versions.map(({ version, error }) => [version, error]).join();
    if (listed === this.#manifests.listed && performance.now() < this.#manifests.due) return;
    const { versions } = await getJson(`${modelPath(this.name)}/versions`);
    const due = versions.some(({ error }) => error) ? performance.now() + DAMAGED_MS : Infinity;
    this.#manifests = { listed, due, versions };
  }

  async #readAccuracy(version) {
    const before = this.#accuracyAsked;
    if (before.version === version && performance.now() < before.due) return;
    if (before.version !== version) fill(this.#accuracy, el("p.soft", {}, "Measuring."));
    const asked = (this.#accuracyAsked = { version, due: Infinity });
    const view = this.#server.recording
      ? await getJson(`${modelPath(this.name, version)}/accuracy`).then(accuracyView, (error) =>
          el("p.fault.sentence", {}, error.message),
        )
      : el("p.soft", {}, "To measure it, serve with ", el("code", {}, "--records DIR"), ".");
    asked.due = performance.now() + ACCURACY_MS;
    if (asked === this.#accuracyAsked) fill(this.#accuracy, view);
  }

  async #readDrift(version) {
    if (performance.now() < this.#driftDue) return;
    fill(this.#drift, driftView(await getJson(`${modelPath(this.name, version)}/drift`)));
    this.#driftDue = performance.now() + DRIFT_MS;
  }

  async #open(version, manifest, chosen) {
    if (this.#playground?.model.version === version) return;
    this.#driftDue = 0;
    const found = await getJson(modelPath(this.name, version));
    const { schema, typical, checksum } = found;
    for (const feature of schema.features) feature.whole = found.whole.includes(feature.name);
    const importance = new Map(Object.entries(found.importance));
    const weight = ({ name }) => importance.get(name) ?? 0;
    const ranked = schema.features.toSorted((a, b) => weight(b) - weight(a));
    const intervals = manifest?.metrics?.intervals;
    const scoredOn = manifest?.metrics?.recalibration ? "recalibration" : "test";
    const model = { name: this.name, version, checksum, schema, ranked, typical, intervals, scoredOn };
    const before = this.#playground && { model: this.#playground.model, row: this.#playground.row };
    this.#playground = new Playground(model, this.#server, before, chosen);
    this.#trying.replaceChildren(...this.#playground.elements);
    const target = schema.target ? el("b", {}, schema.target) : "a number";
    fill(this.#about, "Predicts ", target, ` from ${counted(schema.features.length, "feature")}`);
  }

  /** The version's number now names another bundle, so nothing read of it still holds. */
  #forget() {
    this.#close();
    this.#manifests.due = 0;
    this.#accuracyAsked = { version: null, due: 0 };
  }

  #close() {
    this.#playground = null;
    fill(this.#trying);
    fill(this.#about);
  }
}
