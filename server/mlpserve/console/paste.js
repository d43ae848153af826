// Reading one row from pasted JSON or CSV.

const MISSING = /^(|na|n\/a|nan|null)$/i;

/** `values` maps features' names to values, and `unknown` has the other names. Throws a sentence. */
export function parseRow(text, features) {
  const pairs = /^\s*[[{]/.test(text) ? fromJson(text, features) : fromCsv(text, features);
  const byName = new Map(features.map((feature) => [feature.name, feature]));
  const known = pairs.filter(([name]) => byName.has(name));
  if (!known.length) throw new Error(`No name in it is a feature, such as ${features[0].name}.`);
  return {
    values: new Map(known.map(([name, value]) => [name, cell(byName.get(name), value)])),
    unknown: pairs.map(([name]) => name).filter((name) => !byName.has(name)),
  };
}

function cell({ levels, kind }, value) {
  if (value === null) return null;
  const text = typeof value === "object" ? JSON.stringify(value) : String(value);
  if (levels?.includes(text)) return text;
  return kind !== "text" && MISSING.test(text.trim()) ? null : text.trim();
}

function fromJson(text, features) {
  let found;
  try {
    found = JSON.parse(text);
  } catch (error) {
    throw new Error(`That is not valid JSON: ${error.message}`);
  }
  if (Array.isArray(found.instances)) found = found.instances;
  if (Array.isArray(found) && found[0] && typeof found[0] === "object") found = only(found);
  return Array.isArray(found) ? inOrder(found, features) : Object.entries(found);
}

function fromCsv(text, features) {
  const [first] = text.trimStart().split("\n");
  const count = (mark) => first.replace(/"[^"]*"/g, "").split(mark).length;
  const separator = ["\t", ";", ","].reduce((best, mark) => (count(mark) > count(best) ? mark : best));
  const [header, ...rows] = records(text, separator);
  if (!rows.length) return inOrder(header ?? [], features);
  const row = only(rows);
  if (row.length !== header.length) {
    throw new Error(`The header has ${header.length} names, but the row has ${row.length} values.`);
  }
  return header.map((name, at) => [name.trim(), row[at]]);
}

function records(text, separator) {
  const cells = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\n]*))(${separator}|\\n)`, "g");
  const lines = [[]];
  for (const [, quoted, plain, end] of `${text}\n`.matchAll(cells)) {
    lines.at(-1).push(quoted?.replaceAll('""', '"') ?? plain);
    if (end === "\n") lines.push([]);
  }
  return lines.filter((line) => line.length > 1 || line[0]?.trim());
}

function only(rows) {
  if (rows.length > 1) throw new Error(`That is ${rows.length} rows. Paste one.`);
  return rows[0];
}

function inOrder(values, features) {
  if (values.length !== features.length) {
    const counts = `takes ${features.length} values, not ${values.length}`;
    throw new Error(`A row without names ${counts}. Paste the header line too.`);
  }
  return features.map(({ name }, at) => [name, values[at]]);
}
