// The cluster at the chosen moment: nodes, queues, what waits, what is held, what just happened.

import { go, linkTo, OVERVIEW, get } from "./address.js";
import { stepChart } from "./chart.js";
import { card, h, prose, quiet } from "./dom.js";
import { amount, capital, counted, duration, number, percent, sum } from "./format.js";
import { heatMap } from "./heatmap.js";
import { incidentsCard } from "./incidents.js";
import { lineCard } from "./line.js";
import { eventRow, linked, thingLink } from "./parts.js";
import { nowOf, shareOf } from "./timeline.js";

const MOST_QUEUES = 24;

export function overview(answer, log) {
  const recent = answer.recent.toReversed().map((event) => eventRow(event));
  return [
    answer.blockers.map((text) => h("p.notice.bad", h("b", "Nothing can be placed. "), prose(text))),
    answer.warnings.map((text) => h("p.notice", prose(text))),
    incidentsCard(answer, nowOf(answer.moment, log), { expandable: true }),
    figures(answer),
    lineCard(answer, log),
    h(
      "div.columns",
      h("div.stack", nodes(answer), queues(answer, log.points)),
      h("div.stack", waiting(answer), held(answer, log), card("Just before", null, h("ol.rows", recent))),
    ),
  ];
}

export function waitingList({ messages, count }) {
  const rows = messages.map((message) => h("li.reason", messageRow(get("waiting"), message)));
  const listed = sum(messages.map(({ pods }) => pods.length));
  const shown = count > listed ? `The oldest ${listed} of ${number(count)}` : counted(count, "pod");
  return [
    h("div.title", h("a", linkTo(OVERVIEW), "Overview"), h("span.muted", "/ waiting"), h("h1", get("waiting"))),
    card("Waiting", h("span.muted", shown), count ? h("ul.rows", rows) : quiet("No pod waits for this reason at this moment.")),
  ];
}

function figures({ nodes, pods, waiting, held_count, resource }) {
  const [used, room] = [sum(nodes.used), sum(nodes.allocatable)];
  const figure = (value, words, look = "") =>
    h("div", h(`b.${value ? look : ""}`, typeof value === "number" ? number(value) : value), h("span.muted", words));
  return h(
    "section.card.figures",
    { "aria-label": "Totals" },
    figure(nodes.names.length, "nodes"),
    figure(nodes.not_ready.length, "not ready", "bad"),
    figure(percent(used, room), `of ${amount(resource, room)} ${resource} requested`),
    figure(pods, "pods"),
    figure(sum(waiting.map((group) => group.count)), "waiting", "warn"),
    figure(held_count, "held", "warn"),
  );
}

function nodes({ nodes, resource, resources }) {
  const choices = resources.map((name) =>
    h("button", { "aria-pressed": name === resource, onclick: () => go({ resource: name }) }, name),
  );
  const map = nodes.names.length ? heatMap(nodes, resource) : quiet("The log knows no node at this moment.");
  return card("Nodes", [h("span.muted", "requested, of allocatable"), h("span.buttons", choices)], map);
}

function queues({ queues, resource, recording }, points) {
  if (recording) return null;
  const full = queues.filter((queue) => queue.full.length);
  const busiest = queues.filter((queue) => !queue.full.length).sort((a, b) => b.used - a.used);
  const kept = new Set(get("queues") ? busiest : busiest.slice(0, Math.max(0, MOST_QUEUES - full.length)));
  const rows = [...full, ...queues.filter((queue) => kept.has(queue))].map(({ path, used, max, full, waiting }) => {
    const usedAt = (point) => point.queues[path]?.[resource] ?? 0;
    return h(
      "li.queue",
      h("div", thingLink({ kind: "queue", name: path }), full.map((limit) => h("span.tag.warn", `full: ${limit}`))),
      h("div.plot", stepChart(points, usedAt, shareOf, { limit: max }), h("div.cursor")),
      h(
        "div",
        h(full.includes(resource) ? "b.warn" : "b", amount(resource, used)),
        max !== null && h("span.muted", ` of ${amount(resource, max)}`),
        waiting > 0 && h("div.muted", `${number(waiting)} waiting`),
      ),
    );
  });
  const all = queues.length > rows.length && h("a", linkTo({ queues: "all" }), `Show all ${number(queues.length)} queues`);
  const list = rows.length ? h("ul.rows", rows) : quiet("No queue is in use at this moment.");
  return card("Queues", h("span.muted", `${resource} in use over time${full.length ? ", full ones first" : ""}`), list, all);
}

function waiting({ waiting }) {
  const rows = waiting.map(({ code, count, messages }) => {
    const all = linkTo({ ...OVERVIEW, waiting: code });
    const others = count - sum(messages.map((message) => message.count));
    return h(
      "li",
      h("div.reason", h("b.warn", number(count)), h("a", all, code)),
      messages.map((message) => h("div.reason", messageRow(code, message, message.count < count))),
      others > 0 && h("div.reason", h("span.muted", number(others)), h("div", h("a", all, "with other messages"))),
    );
  });
  const list = rows.length ? h("ul.rows", rows) : quiet("No pod waits at this moment.");
  return card("Waiting", h("span.muted", "by reason"), list);
}

/** Pods stand only under the message that is their own. */
function messageRow(code, { id, text, things, count, pods }, withCount = true) {
  const rest = linkTo({ ...OVERVIEW, waiting: code, message: id });
  const more = count > pods.length && h("a", rest, `and ${number(count - pods.length)} more`);
  const links = h("div.links", pods.map((pod) => thingLink(pod)), more);
  return [h("span.muted", withCount && number(count)), h("div", h("div", linked(capital(text), things)), links)];
}

function held({ held, held_count, moment }, log) {
  if (!held_count) return null;
  const rows = held.map(({ kind, namespace, name, missing, since_time, orphan }) => {
    const needs = missing.map((need) => `${need.kind} ${need.key}`).join(" and ");
    const age = duration(Math.max(0, nowOf(moment, log) - Date.parse(since_time)));
    const link = thingLink({ kind: kind === "allocation" ? "pod" : kind, namespace, name });
    return h("li", link, ` has waited ${age} for ${needs} `, orphan && h("span.tag.bad", "orphan"));
  });
  const more = held_count > held.length && quiet(`And ${number(held_count - held.length)} more.`);
  return card("Held", h("span.muted", "until the log knows what they refer to"), h("ul.rows", rows), more);
}
