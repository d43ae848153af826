// One prediction as a command or a program. Users' text appears only inside quoted literals.

import { ROOT, modelPath } from "./api.js";

// Characters that a terminal or an editor would act on, or hide. JSON escapes the lower controls.
const UNSEEN = /[\u007f-\u00a0\u00ad\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff]/g;
const LINE = 70;

/** JSON for a number, text or null. Python reads the first two alike. */
function literal(value) {
  const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value).replace(UNSEEN, escaped);
}

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

const command = (...parts) => parts.filter(Boolean).join(" \\\n  ");

/** On one line if they fit, or else one a line. */
function listed(items, indent) {
  const line = items.join(", ");
  return line.length <= LINE ? line : `\n${indent}  ${items.join(`,\n${indent}  `)}\n${indent}`;
}

function record(pairs, spell, indent) {
  const items = pairs.map(([{ name }, value]) => `${literal(name)}: ${spell(value)}`);
  return `{${listed(items, indent)}}`;
}

const KEY_HEADER = '-H "Authorization: Bearer $API_KEY"';

// Each takes `pairs` of a feature and its value. An empty `version` means the live one.

function curl({ name, version, pairs, keyed }) {
  return command(
    `curl ${quoted(new URL(`${modelPath(name, version)}:predict`, ROOT).href)}`,
    keyed && KEY_HEADER,
    "-H 'Content-Type: application/json'",
    `-d ${quoted(`{"instances": [${record(pairs, literal, "  ")}]}`)}`,
  );
}

function python({ name, version, pairs, keyed }) {
  const row = record(pairs, (value) => (value === null ? "None" : literal(value)), "");
  const key = keyed ? ', api_key=os.environ["API_KEY"]' : "";
  const pin = version && `, version=${literal(version)}`;
  return [
    ...(keyed ? ["import os"] : []),
    "import mlpserve",
    "",
    `client = mlpserve.Client(${literal(ROOT.href.replace(/\/$/, ""))}${key})`,
    `row = ${row}`,
    `predictions = client.predict(${literal(name)}, [row]${pin})`,
    "print(predictions[0])",
  ].join("\n");
}

function grpcurl({ name, version, pairs, keyed, grpcPort }) {
  const model = `"model_name": ${literal(name)}${version && `, "model_version": ${literal(version)}`}`;
  return command(
    ROOT.protocol === "https:" ? "grpcurl" : "grpcurl -plaintext",
    keyed && KEY_HEADER,
    `-d ${quoted(`{${model}, "inputs": [${listed(pairs.map(tensor), "  ")}]}`)}`,
    `${quoted(`${ROOT.hostname}:${grpcPort}`)} inference.GRPCInferenceService/ModelInfer`,
  );
}

/** A tensor has no null: NaN and empty text stand for it. Protobuf's JSON has bytes in base64. */
function tensor([{ name, kind }, value]) {
  const bytes = () =>
    Array.from(new TextEncoder().encode(value ?? ""), (b) => String.fromCharCode(b));
  const [datatype, field, data] =
    kind === "number" && typeof value !== "string"
      ? ["FP64", "fp64_contents", value ?? "NaN"]
      : ["BYTES", "bytes_contents", btoa(bytes().join(""))];
  const head = `"name": ${literal(name)}, "datatype": "${datatype}", "shape": [1]`;
  return `{${head}, "contents": {"${field}": [${literal(data)}]}}`;
}

export const SNIPPETS = { curl, Python: python, grpcurl };
