// What shows when there is nothing else to show: progress, an empty log, a failure, signing in.

import { get, linkTo, OVERVIEW } from "./address.js";
import { isPassing, TOKEN } from "./api.js";
import { h, prose, quiet } from "./dom.js";
import { number } from "./format.js";
import { thingLink } from "./parts.js";
import { recall, remember } from "./stored.js";

const state = (title, ...children) => h("section.card.empty", h("h1", title), children);

export function indexing([done, total]) {
  return state(
    "Reading the log",
    h("progress", total ? { value: done, max: total } : {}),
    total > 0 && quiet(`${number(done)} of ${number(total)} records are indexed.`),
  );
}

export function emptyLog(extent) {
  if (extent.damage) return state("Nothing in this log can be read", h("p", extent.damage));
  const advice = "This page fills in as soon as `wakeline up` or `wakeline record` writes to it.";
  return state("The log is empty", h("p", prose(advice)));
}

export function failure(reply) {
  const { error, near = [] } = reply.body;
  if (isPassing(reply)) return state("Cannot read the log", h("p", prose(error)), quiet("Trying again."));
  return state(
    reply.status === 404 ? "Not found" : "Cannot show this",
    h("p", { role: "alert" }, prose(error)),
    h("ul", near.map((thing) => h("li", thingLink(thing, { kind: true })))),
    h(
      "div.links",
      get("at") && h("a", linkTo({ at: null }), "Go to the latest moment"),
      h("a", linkTo({ ...OVERVIEW, at: null, from: null, to: null }), "Start from the overview"),
    ),
  );
}

/** The token goes in a header. It is never in the address, nor in a cookie that other ports get. */
export function signIn(done) {
  const token = h("input", {
    type: "password",
    "aria-label": "Token",
    autocomplete: "current-password",
    required: "",
    pattern: "\\s*[!-~]+\\s*",
  });
  const lasting = h("input", { type: "checkbox" });
  const onsubmit = (event) => {
    event.preventDefault();
    remember(TOKEN, token.value.trim(), { lasting: lasting.checked });
    done();
  };
  return h(
    "form.card.empty",
    { onsubmit },
    h("h1", "Sign in"),
    h("p", prose("Give the token that the server has in `WAKELINE_TOKEN` or `--token`.")),
    recall(TOKEN) && h("p.bad", { role: "alert" }, "That token was refused."),
    h("div.buttons", token, h("button", "Sign in")),
    h("label.muted", lasting, "Stay signed in on this browser"),
  );
}
