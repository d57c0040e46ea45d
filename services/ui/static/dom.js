// Builds elements. Text from the log enters the page only here, and only as text.

// Control characters would be invisible, and those for direction could disguise a name.
const HIDDEN = /[\u0000-\u0008\u000b-\u001f\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g;

export const byId = (id) => document.getElementById(id);

export function visible(text) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return String(text).replace(HIDDEN, escape);
}

/** `h("a.mono", {href}, "text")`. A child that is null, false or empty is left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, visible(value));
  }
  element.append(...nodesOf(children));
  return element;
}

/** Replaces the children, and keeps the keyboard's place and the scroll of lists among them. */
export function fill(parent, ...children) {
  const stops = () => [...parent.querySelectorAll("a, button, canvas, summary")];
  const lists = () => [...parent.querySelectorAll(".scroll")];
  const focused = stops().indexOf(document.activeElement);
  const scrolled = lists().map((list) => list.scrollTop);
  parent.replaceChildren(...nodesOf(children));
  lists().forEach((list, index) => scrolled[index] && list.scrollTo(0, scrolled[index]));
  if (focused >= 0) stops()[focused]?.focus({ preventScroll: true });
}

export function card(title, aside, ...children) {
  const header = h("header", h("h2", title), aside);
  return h("section.card", { "aria-label": title }, header, children);
}

export const quiet = (text) => h("p.muted", text);
export const percentOf = (share) => `${share * 100}%`;

/** Wakeline's sentences put commands between backticks. */
export function prose(text) {
  const parts = text.split(/`([^`]+)`/);
  return parts.map((part, index) => (index % 2 ? h("code", part) : part));
}

function nodesOf(children) {
  const kept = children.flat(Infinity).filter((child) => child || child === 0);
  return kept.map((child) => (child instanceof Node ? child : visible(child)));
}
