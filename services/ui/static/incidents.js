// What went wrong: as a list, worst first, and as a lane of the timeline.

import { get, linkTo, pageOf } from "./address.js";
import { card, h, percentOf } from "./dom.js";
import { capital, dayAndTime, duration, number } from "./format.js";
import { eventRow, momentLink, thingLink } from "./parts.js";

const MOST_LISTED = 200;
const LABELLED_ROWS = 12;
const ROW_PX = 15;
const LETTER_PX = 6.5;

const kindOf = (incident) => incident.kind.replaceAll("_", " ");
const lookOf = (incident) => (incident.until === null ? "bad" : "warn");
const whileItLasted = ({ at }) => (at ? { at } : {});

export function incidentsCard({ incidents, more_incidents, unseen = [] }, nowMs, { expandable = false } = {}) {
  const count = number(incidents.length + more_incidents);
  const expanded = expandable && get("incidents");
  const rest = expandable && !expanded
    ? h("a", linkTo({ incidents: "all" }), more_incidents < MOST_LISTED - incidents.length ? `Show all ${count}` : "Show more")
    : h("span.muted", `${number(more_incidents)} left out: `, h("code", "wakeline incidents --limit 0"));
  const fewer = expanded && h("a", linkTo({ incidents: null }), "Show only the worst");
  const aside = h("span.muted", incidents.length ? `${count} up to this moment, worst first` : "None up to this moment.");
  const rows = incidents.length > 0 && h("ol.rows", incidents.map((each) => row(each, nowMs)));
  return card("Incidents", [aside, more_incidents > 0 && rest, fewer], unseen.map((each) => h("p.muted", each)), rows);
}

function row(incident, nowMs) {
  const { summary, cause, affected, more, since, since_ms, until_ms, position, published } = incident;
  const then = whileItLasted(incident);
  const link = (thing) => thingLink(thing, { kind: true, ...then });
  const lasted = until_ms === null ? `ongoing, ${duration(Math.max(0, nowMs - since_ms))}` : until_ms > since_ms ? `lasted ${incident.may_be_shorter ? "at most " : ""}${duration(until_ms - since_ms)}` : "over";
  const rest = more > 0 && h("a", linkTo({ ...pageOf(cause), ...then }), `and ${number(more)} more`);
  const day = dayAndTime(since_ms).slice(0, 10);
  return h(
    "li.incident",
    h("div", h(`span.tag.${lookOf(incident)}`, kindOf(incident)), h("span.muted", lasted)),
    h(
      "div",
      h("div", day !== dayAndTime(nowMs).slice(0, 10) && h("span.mono.muted", `${day} `), momentLink(position, since), " ", summary),
      h(
        "div.links",
        h("span.cause", h("span.muted", "Cause "), link(cause)),
        affected.map((thing, index) => h("span", index === 0 && h("span.muted", "Affected "), link(thing))),
        rest,
      ),
      published.length > 0 && h("ol.beside", published.map((each) => eventRow({ ...each, things: [each.thing] }))),
    ),
  );
}

/** The worst choose their rows first. Those that find no room for a label share a last row, as marks of their starts. */
export function incidentLane({ incidents, more_incidents }, range, shareOf, widthPx) {
  const taken = [];
  let rows = 1;
  const inRange = incidents.filter((each) => each.since_ms <= range.to && (each.until_ms ?? range.to) >= range.from);
  const bars = inRange.map((incident) => {
    const [left, right] = [incident.since_ms, incident.until_ms ?? range.to].map(shareOf);
    const text = `${kindOf(incident)}: ${incident.cause.name}`;
    const labelShare = (text.length * LETTER_PX + 14) / widthPx;
    const side = right - left >= labelShare ? "inside" : right + labelShare <= 1 ? "after" : "before";
    const [from, to] = [side === "before" ? left - labelShare : left, side === "after" ? right + labelShare : right];
    let at = 0;
    while (at < LABELLED_ROWS && taken.some((each) => each.at === at && each.from < to && from < each.to)) at += 1;
    taken.push({ at, from, to });
    rows = Math.max(rows, at + 1);
    return h(
      `div.outbreak.${lookOf(incident)}`,
      {
        style: { left: percentOf(left), width: percentOf(at < LABELLED_ROWS ? right - left : 0), top: `${at * ROW_PX}px` },
        title: `${dayAndTime(incident.since_ms)} ${capital(incident.summary)}`,
        "data-page": JSON.stringify(pageOf(incident.cause)),
        "data-position": incident.at,
      },
      at < LABELLED_ROWS && from >= 0 && h(`span.${side}`, text),
    );
  });
  const style = { height: `${rows * ROW_PX + 6}px` };
  const crowded = taken.filter((each) => each.at === LABELLED_ROWS).length;
  const rest = crowded > 0 && h("span.crowded", { style: { top: `${LABELLED_ROWS * ROW_PX}px` } }, `starts of ${crowded} more`);
  const name = more_incidents ? `worst ${incidents.length} incidents` : "incidents";
  return bars.length > 0 && [h("span.muted", { style, title: name }, name, rest), h("div.track", { style }, bars)];
}
