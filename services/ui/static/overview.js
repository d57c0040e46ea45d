// The cluster at the chosen moment: nodes, queues, what waits, what is held, what just happened.

import { go, linkTo, OVERVIEW, get } from "./address.js";
import { stepChart } from "./chart.js";
import { card, h, prose, quiet } from "./dom.js";
import { amount, capital, counted, duration, number, sum } from "./format.js";
import { heatMap } from "./heatmap.js";
import { eventRow, thingLink } from "./parts.js";
import { shareOf } from "./timeline.js";

const MOST_QUEUES = 24;

export function overview(answer, log) {
  const recent = answer.recent.toReversed().map((event) => eventRow(event));
  return [
    answer.blockers.map((text) => h("p.notice.bad", h("b", "Nothing can be placed. "), prose(text))),
    figures(answer),
    h(
      "div.columns",
      h("div.stack", nodes(answer), queues(answer, log.points)),
      h("div.stack", waiting(answer), held(answer), card("Just before", null, h("ol.rows", recent))),
    ),
  ];
}

export function waitingList({ pods, count }) {
  const rows = pods.map((pod) => h("li", thingLink(pod.thing), h("div.muted", capital(pod.message))));
  const shown = count > pods.length ? `The oldest ${pods.length} of ${number(count)}` : counted(count, "pod");
  return [
    h("div.title", h("a", linkTo(OVERVIEW), "Overview"), h("span.muted", "/ waiting"), h("h1", get("waiting"))),
    card(shown, null, count ? h("ul.rows", rows) : quiet("No pod waits for this reason at this moment.")),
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
    figure(`${room ? Math.round((used / room) * 100) : 0}%`, `of ${amount(resource, room)} ${resource} requested`),
    figure(pods, "pods"),
    figure(sum(waiting.map((group) => group.pods)), "waiting", "warn"),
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
  const busiest = new Set(queues.toSorted((a, b) => b.used - a.used).slice(0, MOST_QUEUES));
  const rows = queues.filter((queue) => busiest.has(queue)).map(({ path, used, max }) => {
    const usedAt = (point) => point.queues[path]?.[resource] ?? 0;
    const nearlyFull = max !== null && used > 0 && used >= max * 0.95;
    return h(
      "li.queue",
      thingLink({ kind: "queue", name: path }),
      h("div.plot", stepChart(points, usedAt, shareOf, { limit: max }), h("div.cursor")),
      h("span", h(nearlyFull ? "b.warn" : "b", amount(resource, used)), max !== null && h("span.muted", ` of ${amount(resource, max)}`)),
    );
  });
  const cut = queues.length > rows.length ? `, for the busiest ${rows.length} of ${number(queues.length)}` : "";
  const list = rows.length ? h("ul.rows", rows) : quiet("No queue is in use at this moment.");
  return card("Queues", h("span.muted", `${resource} in use over time${cut}`), list);
}

function waiting({ waiting }) {
  const podLink = (text) => {
    const [namespace, ...name] = text.split("/");
    return thingLink({ kind: "pod", namespace, name: name.join("/") });
  };
  const rows = waiting.map(({ code, pods, message, examples }) => {
    const all = { ...OVERVIEW, waiting: code };
    const more = pods > examples.length && h("a", linkTo(all), `and ${number(pods - examples.length)} more`);
    return h(
      "li.reason",
      h("b.warn", number(pods)),
      h("a", linkTo(all), code),
      h("div", capital(message)),
      h("div.links", examples.map(podLink), more),
    );
  });
  const list = rows.length ? h("ul.rows", rows) : quiet("No pod waits at this moment.");
  return card("Waiting", h("span.muted", "by reason"), list);
}

function held({ held, held_count, moment }) {
  if (!held_count) return null;
  const rows = held.map(({ kind, namespace, name, missing, since_time, orphan }) => {
    const needs = missing.map((need) => `${need.kind} ${need.key}`).join(" and ");
    const age = duration(Math.max(0, moment.time_ms - Date.parse(since_time)));
    const link = thingLink({ kind: kind === "allocation" ? "pod" : kind, namespace, name });
    return h("li", link, ` has waited ${age} for ${needs} `, orphan && h("span.tag.bad", "orphan"));
  });
  const more = held_count > held.length && quiet(`And ${number(held_count - held.length)} more.`);
  return card("Held", h("span.muted", "until the log knows what they refer to"), h("ul.rows", rows), more);
}
