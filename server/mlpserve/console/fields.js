// The form's fields, one for each feature of the schema. The server alone decides what is valid.

import { el, fill } from "./dom.js";
import { figure, inYears, roundStep } from "./figures.js";

const DECIMAL = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const SLIDER_STEPS = 250;

/** `read()` gives the value to send, and `remark(kind, text)` shows a fault or a warning. */
export function field(feature, index, initial, typical) {
  const id = `feature-${index}`;
  const takesNull = feature.nullable || feature.optional;
  const { control, beside, hint, read } = KINDS[feature.kind](feature, initial, takesNull);
  const note = el("p", { id: `${id}-note` });
  const hints = [hint, takesNull && "may be empty"].filter(Boolean).join(", ");
  control.id = id;
  control.setAttribute("aria-describedby", `${id}-note ${id}-hint`);
  const element = el(
    "div.field",
    {},
    el("label", { for: id }, feature.name),
    el("small", { id: `${id}-hint` }, hints),
    el("div.controls", {}, control, beside),
    note,
  );

  function remark(kind, text) {
    note.className = text ? kind : "";
    fill(note, text && kind === "fault" ? withRemedy(text) : text);
    control.setAttribute("aria-invalid", note.className === "fault");
  }

  function withRemedy(fault) {
    const value = read();
    if (value === null) return `This field needs a value, such as ${typical}.`;
    const comma = feature.kind === "number" && /^[-+]?[\d.]*,[\d,.]+$/.test(value);
    return comma ? `${fault}. Use a point for decimals and no commas, as in 1234.5.` : fault;
  }
  return { feature, element, control, read, remark };
}

function number(feature, initial) {
  const { seen, whole } = feature;
  // A phone's decimal keypad has no minus sign.
  const inputmode = seen?.[0] >= 0 ? "decimal" : "text";
  const control = el("input", { inputmode, value: initial, autocomplete: "off" });

  // Anything but a plain number goes as text, for the server to refuse: "1,5" is never guessed at.
  function read() {
    const text = control.value.trim();
    return DECIMAL.test(text) && Number.isFinite(Number(text)) ? Number(text) : text || null;
  }
  if (!seen) return { control, read };
  const spread = seen[1] - seen[0];
  const hint = seen.map((end) => (inYears(feature) ? end : figure(end, { spread }))).join(" to ");
  return { control, read, hint, beside: spread > 0 && sliderFor(control, seen, whole) };
}

/** For pointers only: a keyboard has the text field. */
function sliderFor(control, [low, high], whole) {
  const step = Math.max(roundStep((high - low) / SLIDER_STEPS), whole ? 1 : 0);
  const tidy = (value) => Number(value.toPrecision(15));
  const slider = el("input", {
    type: "range",
    min: tidy(Math.ceil(low / step) * step),
    max: high,
    step: tidy(step),
    tabindex: -1,
    "aria-hidden": "true",
    oninput: () => (control.value = tidy(Number(slider.value))),
  });
  slider.value = control.value;
  control.addEventListener("input", () => (slider.value = control.value));
  return slider;
}

function category({ name, levels, effects }, initial, takesNull) {
  if (effects?.length) return openCategory(name, levels, initial);
  const choices = takesNull ? [...levels, null] : [...levels];
  // A pasted or kept value stays as it is, for the server to judge.
  if (!choices.includes(initial)) choices.push(initial);
  const options = choices.map((level) => el("option", {}, level ?? "(missing)"));
  const control = el("select", {}, options);
  control.selectedIndex = choices.indexOf(initial);
  return { control, read: () => choices[control.selectedIndex] };
}

/** One of many levels. The commonest are suggested, and any other may be typed. */
function openCategory(name, levels, initial) {
  const id = `levels-${encodeURIComponent(name)}`;
  const options = levels.map((value) => el("option", { value }));
  const typed = typedIn("any value")({}, initial);
  typed.control.setAttribute("list", id);
  return { ...typed, beside: el("datalist", { id }, options) };
}

function time({ utc, parts }, initial) {
  const type = utc || parts.includes("hour") ? "datetime-local" : "date";
  const control = el("input", { type, value: initial && `${initial}`.replace(/Z$/, "") });
  if (initial && !control.value) return typedIn("a date or time")({}, initial);
  const read = () => (control.value ? control.value + (utc ? "Z" : "") : null);
  return { control, hint: utc ? "UTC" : type === "date" ? "a date" : "no time zone", read };
}

const typedIn = (hint) => (_, initial) => {
  const control = el("input", { value: initial, autocomplete: "off" });
  return { control, hint, read: () => control.value.trim() || null };
};

const KINDS = {
  number,
  category,
  time,
  text: typedIn("any text"),
  clock: typedIn("such as 22:20"),
  duration: typedIn("seconds, or such as 2h 50m"),
};
