// The page of one thing: why it is as it is, its trace, its history and its fields.

import { get, linkTo, OVERVIEW, pageOf } from "./address.js";
import { card, h, prose, quiet } from "./dom.js";
import { amount, comparePositions, counted, dayAndTime, number } from "./format.js";
import { incidentsCard } from "./incidents.js";
import { eventRow, linked, thingLink } from "./parts.js";
import { nowOf } from "./timeline.js";
import { waterfall } from "./waterfall.js";

const AMOUNTS = ["requests", "allocatable", "used"];
const TIMES = /^(created|started|finished|since)_ms$/;
const MOST_LIVES = 12;

export function thingPage(answer, log) {
  const { thing, why, trace, history, fields, moment } = answer;
  const now = { ms: nowOf(moment, log), ended: !log.live && !get("at") };
  const title = h(
    "div.title",
    h("a", linkTo(OVERVIEW), "Overview"),
    h("span.muted", `/ ${thing.kind}`, thing.namespace && ` in ${thing.namespace}`),
    h("h1", thing.name),
    h("code", `wakeline ${why ? "why" : "trace"} ${answer.command_line_name}`, get("at") && ` --at ${moment.position}`),
  );
  const incidents = answer.incidents.length > 0 && incidentsCard(answer, now.ms);
  if (thing.kind === "writer") {
    const told = card("History", null, leftOut(answer.earlier), story([], answer.marks, moment, ""));
    return [title, incidents, waterfall(trace, "Last recovery", now), told];
  }
  const told = [whyCard(why, history), incidents, trace && waterfall(trace, "Trace", now), historyCard(thing, history, moment)];
  // A gang that runs is nothing but its pods.
  const beside = [relatedCard(answer.related), podsCard(answer), (fields || !answer.pod_count) && fieldsCard(fields)];
  return [title, h("div.columns.wide", h("div.stack", told), h("div.stack", beside))];
}

function relatedCard(things) {
  const kinds = [...Map.groupBy(things, (thing) => thing.kind)];
  const rows = kinds.map(([kind, some]) => [h("dt", kind), h("dd.links", some.map((thing) => thingLink(thing)))]);
  return rows.length > 0 && card("Related", null, h("dl.fields", rows));
}

function podsCard({ pods, pod_count }) {
  const rows = pods.map(({ thing, trouble, phase }) => h("li.member", thingLink(thing), h(trouble ? "span.warn" : "span.muted", trouble || phase)));
  const count = pod_count > pods.length ? `${pods.length} of ${number(pod_count)}` : number(pod_count);
  return rows.length > 0 && card("Pods", h("span.muted", count), h("ul.rows.scroll", rows));
}

function leftOut(earlier) {
  return earlier > 0 && quiet(`${counted(earlier, "earlier event")} left out. Move the slider back for them.`);
}

function whyCard(why, history) {
  if (why.error) {
    const first = history.events[0] && h("a", linkTo({ at: history.events[0].position }), "Go to its first event");
    return card("Why", null, h("p.summary", prose(why.error)), first);
  }
  const sentences = (list) => list.map((each) => h("li", linked(each.text, each.things, { rest: true })));
  const part = (heading, rows, look = "") => rows.length > 0 && [h("h3", heading), h(`ul.rows.${look}`, rows)];
  const things = [...why.chain, ...why.findings, ...why.remedies].flatMap((each) => each.things ?? []);
  const element = card(
    "Why",
    [h("span.tag", why.verdict), why.summary_source === "derived" && h("span.muted", "worked out afterwards")],
    h("p.summary", linked(why.summary, things.filter((each) => each.name !== why.thing.name))),
    why.warnings.map((text) => h("p.notice", prose(text))),
    part("What would help", sentences(why.remedies), "remedies"),
    part("Worked out afterwards", sentences(why.findings)),
    part("What was logged", why.chain.map((each) => eventRow({ ...each, message: each.text }))),
  );
  element.classList.add("why");
  return element;
}

function fieldsCard(fields) {
  if (!fields) return card("At this moment", null, quiet("The log holds no such object at this moment."));
  const rows = flattened(fields, "").map(([name, value]) => [h("dt", name), h("dd.mono", value)]);
  return card("At this moment", null, h("dl.fields", rows));
}

function flattened(fields, prefix) {
  return Object.entries(fields).flatMap(([key, value]) => {
    if (value === null || value === "" || value.length === 0) return [];
    if (value.constructor === Object && prefix.split(".").length < 4) return flattened(value, `${prefix}${key}.`);
    if (TIMES.test(key) && typeof value === "number") return value ? [[prefix + key.slice(0, -3), dayAndTime(value)]] : [];
    if (key === "conditions" && value[0]?.type) {
      return value.map(({ type, status, reason }) => [`${prefix}${type}`, reason ? `${status} (${reason})` : status]);
    }
    const isAmount = typeof value === "number" && AMOUNTS.includes(prefix.slice(0, -1));
    const text = isAmount ? amount(key, value) : typeof value === "object" ? JSON.stringify(value) : String(value);
    return [[prefix + key, text]];
  });
}

function historyCard(thing, { events, writers, lives, earlier }, moment) {
  const namesakes = lives.length > 1 && h(
    "span.links",
    h("span.muted", `${lives.length} objects have had this name:`),
    lives.slice(-MOST_LIVES).map(({ uid }) => h("a.mono", linkTo(pageOf({ ...thing, uid })), uid.slice(0, 8))),
  );
  return card("History", namesakes, leftOut(earlier), story(events, writers, moment, "around"));
}

/** Events and the writers' marks in the log's order, with a line at the chosen moment. */
function story(events, marks, moment, markLook) {
  const entries = [...events, ...marks].sort((a, b) => comparePositions(a.position, b.position));
  if (!entries.length) return quiet("No event names it.");
  const isLater = (entry) => comparePositions(entry.position, moment.position) > 0;
  const row = (entry) => eventRow(entry, isLater(entry) ? "later" : entry.kind ? markLook : "");
  const later = entries.filter(isLater);
  const divider = later.length > 0 && h("li.divider", "After this moment");
  return h("ol.rows", entries.filter((entry) => !isLater(entry)).map(row), divider, later.map(row));
}
