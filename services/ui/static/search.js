// The search box. It finds anything that the log has ever named, whatever the moment.

import { go, linkTo, OVERVIEW, pageOf } from "./address.js";
import { ask, coalesced } from "./api.js";
import { byId, fill, h } from "./dom.js";

const input = byId("search");
const list = byId("results");
let found = { text: "", things: [] };
let chosen = 0;

const typed = () => input.value.trim();

const search = coalesced(async () => {
  const text = typed();
  const { body } = text ? await ask("search", { q: text }) : { body: { things: [] } };
  const fault = body.error ?? (body.indexing && "The log is still being read.");
  [found, chosen] = [{ text, things: body.things ?? [], more: body.more, fault }, 0];
  show();
});

function show() {
  const options = found.things.map((thing, index) =>
    h(
      "a",
      { ...linkTo(pageOf(thing)), id: `result-${index}`, role: "option", tabindex: -1, "aria-selected": index === chosen },
      h("span.kind.muted", thing.kind),
      h("span", thing.name),
      h("span.muted", thing.namespace),
      h("span.muted.mono", thing.uid?.slice(0, 8)),
    ),
  );
  const more = found.more && h("p.more", `More than these ${options.length} match. Narrow it with KIND/NAMESPACE/NAME.`);
  fill(list, options.length ? options : h("p.muted", found.fault || "No name contains that. Press Enter for near ones."), more);
  list.hidden = !found.text || !typed() || document.activeElement !== input;
  input.setAttribute("aria-expanded", !list.hidden);
  input.setAttribute("aria-activedescendant", options[chosen]?.id ?? "");
  if (!list.hidden) options[chosen]?.scrollIntoView({ block: "nearest" });
}

function close() {
  input.value = "";
  input.blur();
}

/** Enter can come before the results do. With none, the thing's page suggests near names. */
async function open(text) {
  const thing = found.text === text ? found.things[chosen] : (await ask("search", { q: text })).body.things?.[0];
  go(thing ? pageOf(thing) : { ...OVERVIEW, thing: text }, { push: true });
}

function onKey(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step && found.things.length) {
    event.preventDefault();
    chosen = (chosen + step + found.things.length) % found.things.length;
    show();
  } else if (event.key === "Enter" && typed()) {
    open(typed());
    close();
  } else if (event.key === "Escape") {
    close();
  }
}

export function startSearch() {
  input.addEventListener("input", search);
  input.addEventListener("focus", search);
  input.addEventListener("blur", show);
  input.addEventListener("keydown", onKey);
  // The input keeps the focus, or the list would be gone before the click lands.
  list.addEventListener("mousedown", (event) => event.preventDefault());
  list.addEventListener("click", (event) => event.target.closest("a") && close());
}
