// A link cannot carry the API key, so this page fetches a report and shows it in a sandbox.

import { getText, modelPath, place } from "./api.js";

const frame = document.querySelector("iframe");
const { name, version } = place();
document.title = `${name}:${version} training report`;
// Back and Forward can restore this page whole, even after the key was forgotten.
addEventListener("pagehide", () => (frame.hidden = true));
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
try {
  frame.srcdoc = await getText(`${modelPath(name, version)}/report`);
  frame.hidden = false;
} catch (error) {
  document.getElementById("trouble").textContent = error.message;
}
