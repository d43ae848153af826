// What was typed for each model, kept in the tab so that it survives Back and a reload.

const PREFIX = `mlpserve row for ${new URL("..", import.meta.url).pathname}`;

export const readEdits = (model) => new Map(JSON.parse(sessionStorage.getItem(PREFIX + model)));

export function saveEdits(model, edits) {
  try {
    sessionStorage.setItem(PREFIX + model, JSON.stringify([...edits]));
  } catch {
    // The storage is full. The form still works, and only Back loses the row.
  }
}

export function forgetEdits() {
  for (const key of Object.keys(sessionStorage)) {
    if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
  }
}
