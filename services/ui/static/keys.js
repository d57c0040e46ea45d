// The keyboard. index.html lists the same keys for the reader.

import { go, OVERVIEW } from "./address.js";
import { byId } from "./dom.js";
import { toggleTheme } from "./theme.js";
import { moves } from "./timeline.js";

const stride = (event) => (event.shiftKey ? 0.1 : 0.01);
const showKeys = () => byId("keys").showModal();

const ANYWHERE = {
  "/": () => byId("search").focus(),
  "?": showKeys,
  o: () => go(OVERVIEW, { push: true }),
  t: toggleTheme,
};
const IN_TIME = {
  ArrowLeft: (event) => moves.by(-stride(event)),
  ArrowRight: (event) => moves.by(stride(event)),
  ",": () => moves.toRecord(-1),
  ".": () => moves.toRecord(1),
  "[": () => moves.toMark(-1),
  "]": () => moves.toMark(1),
  p: () => moves.toIncident(-1),
  n: () => moves.toIncident(1),
  Home: moves.toStart,
  End: moves.toEnd,
  "+": () => moves.zoom(1),
  "=": () => moves.zoom(1),
  "-": () => moves.zoom(-1),
  0: moves.zoomAll,
  g() {
    byId("moment").focus();
    byId("moment").select();
  },
};

export function listenToKeys() {
  byId("show-keys").addEventListener("click", showKeys);
  byId("close-keys").addEventListener("click", () => byId("keys").close());
  document.addEventListener("keydown", (event) => {
    // Many layouts need AltGr or Option to type a bracket.
    const chord = (event.ctrlKey || event.metaKey || event.altKey) && !(event.altKey && "[]".includes(event.key));
    if (chord || event.defaultPrevented || event.target.closest("input, dialog")) return;
    const act = ANYWHERE[event.key] ?? (!byId("timeline").hidden && IN_TIME[event.key]);
    if (!act) return;
    event.preventDefault();
    act(event);
  });
}
