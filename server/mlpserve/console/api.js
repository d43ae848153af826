// Calls to the public API, with the key if the server wants one.

import { el } from "./dom.js";
import { forgetEdits } from "./edits.js";

/** Relative to this file, so that the console also works under a proxy's path. */
export const ROOT = new URL("..", import.meta.url);

const KEY = `mlpserve key for ${ROOT.pathname}`;
const TIMEOUT_MS = 30_000;
let asking = null;

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

export function forgetKey() {
  sessionStorage.removeItem(KEY);
  forgetEdits();
  location.reload();
}

/** What the address names, as `#NAME` or `#NAME/VERSION`. */
export function place() {
  const [name, version = ""] = location.hash.slice(1).split("/");
  return { name, version };
}

export function modelPath(name, version) {
  const model = `v1/models/${encodeURIComponent(name)}`;
  return version ? `${model}/versions/${encodeURIComponent(version)}` : model;
}

export const getText = async (path) => (await send(path)).text();

export const getJson = async (path) => (await send(path)).json();

/** These rows are made up, so they are kept out of the model's drift and records. */
export async function predict({ name, version }, instances) {
  const body = JSON.stringify({ instances, drift: false });
  return (await send(`${modelPath(name, version)}:predict`, { method: "POST", body })).json();
}

export async function explain({ name, version }, instances) {
  const body = JSON.stringify({ instances });
  return (await send(`${modelPath(name, version)}:explain`, { method: "POST", body })).json();
}

/** Throws an error with the server's sentence and its `details`. */
async function send(path, options = {}) {
  for (;;) {
    await asking;
    const key = sessionStorage.getItem(KEY);
    const headers = key === null ? {} : { "X-API-Key": key };
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const request = { ...options, headers, signal, cache: "no-store" };
    const reply = await fetch(new URL(path, ROOT), request).catch(() => {
      throw new Error("The server cannot be reached.");
    });
    if (reply.ok) return reply;
    const { error, details } = await reply.json().catch(() => ({}));
    if (reply.status !== 401) {
      throw Object.assign(new Error(error ?? `The server answered ${reply.status}.`), { details });
    }
    if (key === sessionStorage.getItem(KEY)) asking ??= askForKey(key !== null);
  }
}

function askForKey(refused) {
  const input = el("input", {
    id: "key",
    type: "password",
    required: true,
    pattern: "[ -~]+",
    title: "One line of ASCII text",
    autocomplete: "current-password",
    "aria-invalid": refused && "true",
    "aria-describedby": "key-fault",
  });
  const form = el(
    "form.card",
    { id: "unlock" },
    el("h1", {}, "This server needs a key"),
    el("p.soft", {}, "It is kept in this tab until you close it."),
    el("label", { for: "key" }, "API key"),
    input,
    el("p.fault", { id: "key-fault", role: "alert" }, refused && "The server refused that key."),
    el("button", {}, "Open"),
  );
  document.body.append(form);
  input.focus();
  return new Promise((resolve) => {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      sessionStorage.setItem(KEY, input.value.trim());
      form.remove();
      asking = null;
      resolve();
    });
  });
}
