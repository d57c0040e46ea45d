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
  refill(parent, () => children);
}

/** The same, for content that takes elements out of the parent while it is built. */
export function refill(parent, build) {
  const place = placeIn(parent);
  parent.replaceChildren(...nodesOf([build()]));
  returnTo(parent, place);
}

export function placeIn(parent) {
  const focused = document.activeElement;
  const key = focused !== parent && parent.contains(focused) ? keyOf(focused) : null;
  return {
    key,
    nth: key && stopsIn(parent, key).indexOf(focused),
    card: cardOf(focused),
    lists: [...parent.querySelectorAll(".scroll")].map((list) => [cardOf(list), list.scrollTop]),
  };
}

/** If what had the focus has gone, its card takes it, so that Enter opens nothing unmeant. */
export function returnTo(parent, { key, nth, card, lists }) {
  const scrolled = new Map(lists);
  for (const list of parent.querySelectorAll(".scroll")) list.scrollTop = scrolled.get(cardOf(list)) ?? 0;
  if (!key) return;
  const same = stopsIn(parent, key);
  const around = [...parent.querySelectorAll("section")].find((each) => cardOf(each) === card);
  (same[nth] ?? same.at(-1) ?? around ?? parent).focus({ preventScroll: true });
}

const cardOf = (element) => element.closest("section")?.getAttribute("aria-label");
const keyOf = (stop) => `${cardOf(stop)} ${stop.tagName} ${stop.dataset.key ?? (stop.matches("button") && stop.textContent)}`;
const stopsIn = (parent, key) => [...parent.querySelectorAll("a, button, canvas, .scroll")].filter((each) => keyOf(each) === key);

export function card(title, aside, ...children) {
  const header = h("header", h("h2", title), aside);
  return h("section.card", { "aria-label": title, tabindex: -1 }, header, children);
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
