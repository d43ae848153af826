// Building elements. A string always becomes a text node: nothing in the console parses HTML.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (present(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(present));
  return element;
}

const present = (value) => value !== false && value !== null && value !== undefined;

/** `el("p.soft.small", attributes, ...children)`. Absent and false children are left out. */
export function el(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = build(document.createElement(name), attributes, children);
  element.classList.add(...classes.filter(Boolean));
  return element;
}

export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** A titled panel. `aside` sits beside the title. */
export function card(id, title, aside, ...children) {
  const heading = el("h2", { id: `${id}-title` }, title);
  const attributes = { id, "aria-labelledby": heading.id };
  return el("section.card", attributes, el("header", {}, heading, aside), children);
}

/** Replace what `parent` holds, unless it is the same. A link that had the focus keeps it. */
export function fill(parent, ...children) {
  const fresh = build(parent.cloneNode(), {}, children);
  if (fresh.isEqualNode(parent)) return;
  const focused = parent.contains(document.activeElement) && document.activeElement.href;
  parent.replaceChildren(...fresh.childNodes);
  [...parent.querySelectorAll("a")].find((link) => link.href === focused)?.focus();
}
