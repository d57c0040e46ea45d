// The address is the page's only state, so every view and moment can be linked to.

import { byId, placeIn } from "./dom.js";
import { recall, remember } from "./stored.js";

export const VIEW_KEYS = ["thing", "n", "uid", "waiting", "message", "usage", "line"];
// Browsers limit how often the history may change.
const WRITE_DELAY_MS = 150;

let query = new URLSearchParams(location.search);
let writing = 0;
let changed = () => {};
// The view is drawn after the browser would have restored its scroll, so each entry keeps its own.
let entry = history.state ?? newEntry();
let returned = true;
history.scrollRestoration = "manual";

export const OVERVIEW = Object.fromEntries(VIEW_KEYS.map((key) => [key, null]));
export const get = (key) => query.get(key) || null;
export const pick = (...keys) => Object.fromEntries(keys.map((key) => [key, get(key)]));
export const viewKey = () => JSON.stringify(pick(...VIEW_KEYS));

export function href(changes) {
  const text = merged(changes).toString().replaceAll("%3A", ":").replaceAll("%2F", "/");
  return text ? `?${text}` : "./";
}

/** A change of view is a step in the browser's history. Scrubbing and zooming are not. */
export function go(changes, { push = false } = {}) {
  clearTimeout(writing);
  if (push) {
    write();
    leave();
    [entry, returned] = [newEntry(), false];
  }
  query = merged(changes);
  if (push) history.pushState(entry, "", href({}));
  else writing = setTimeout(write, WRITE_DELAY_MS);
  changed();
}

/** Properties for a link. It is a real one, so it can be copied or opened in a new tab. */
export function linkTo(changes) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(changes, { push: true });
  };
  return { href: href(changes), "data-key": JSON.stringify(changes), onclick };
}

export function pageOf({ kind, namespace, name, uid }) {
  return { ...OVERVIEW, thing: `${kind}/${name}`, n: namespace, uid };
}

export function onChange(listener) {
  changed = listener;
  write();
  addEventListener("pagehide", leave);
  addEventListener("popstate", () => {
    clearTimeout(writing);
    leave();
    [query, entry, returned] = [new URLSearchParams(location.search), history.state ?? newEntry(), true];
    changed();
  });
}

/** After Back, Forward or a reload, and only once: where the reader was on this entry. */
export function placeLeft() {
  const place = returned && JSON.parse(recall(entry));
  returned = false;
  return place;
}

function leave() {
  // An entry that was passed over before it was drawn keeps the place that it had.
  if (!returned) remember(entry, JSON.stringify({ ...placeIn(byId("view")), y: scrollY }), { lasting: false });
}

function newEntry() {
  return `wakeline.place.${Math.random()}`;
}

function write() {
  history.replaceState(entry, "", href({}));
}

function merged(changes) {
  const next = new URLSearchParams(query);
  for (const [key, value] of Object.entries(changes)) {
    if (value) next.set(key, value);
    else next.delete(key);
  }
  return next;
}
