// Small pieces that several views use.

import { linkTo, pageOf } from "./address.js";
import { h, prose } from "./dom.js";
import { timeOfDay } from "./format.js";

export function thingLink(thing, { kind = false, ...changes } = {}) {
  const inside = thing.namespace && thing.namespace !== "default" ? `${thing.namespace}/` : "";
  return h("a", linkTo({ ...pageOf(thing), ...changes }), kind && `${thing.kind} `, inside, thing.name);
}

export function momentLink(position, time) {
  const title = `Go to position ${position}, ${time}`;
  return h("a.mono", { ...linkTo({ at: position }), title }, timeOfDay(Date.parse(time)));
}

/** A sentence in which the things that it names are links. With `rest`, the others follow it. */
export function linked(text, things = [], { rest = false } = {}) {
  const named = new Map();
  // The first of several with one name wins, since it is what the sentence is mainly about.
  for (const thing of things.toReversed()) {
    named.set(thing.name, thing).set(`${thing.namespace}/${thing.name}`, thing);
  }
  const found = new Set();
  const link = (word) => {
    if (!word || !named.has(word)) return word;
    found.add(named.get(word).name);
    return h("a", linkTo(pageOf(named.get(word))), word);
  };
  const words = (part) => (part instanceof Node ? part : part.split(/([\w./-]*\w)/).map(link));
  const sentence = prose(text).map(words);
  const others = rest ? things.filter((thing) => !found.has(thing.name)) : [];
  const links = others.map((thing) => thingLink(thing, { kind: true }));
  return [sentence, links.length > 0 && h("div.links", links)];
}

export function eventRow({ position, time, writer, message, things, notes = [], ignored }, look = "") {
  const remarks = ignored ? [`ignored: ${ignored}`] : notes;
  return h(
    `li.event.${look}`,
    momentLink(position, time),
    h("span.muted", writer),
    h("div", linked(message, things), remarks.map((note) => h("div.warn", note))),
  );
}
