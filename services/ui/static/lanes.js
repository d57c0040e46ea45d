// Draws the lanes: each writer's terms and marks, the waiting pods, and the axis.

import { linkTo, pageOf } from "./address.js";
import { stepChart } from "./chart.js";
import { h, percentOf } from "./dom.js";
import { capital, isoTime, number, sum, timeOfDay } from "./format.js";
import { incidentLane } from "./incidents.js";

const FIRST = ["controller", "shim", "scheduler"];
const CLAIMS = ["start", "restart", "takeover"];
const OF_THE_LOG = ["era", "brake"];
const LEGEND = { start: "start", restart: "restart", takeover: "takeover", sync_started: "sync", release: "stop", era: "era", brake: "brake", published: "published" };
const MOST_LANES = 6;
// Of the marks of one kind that fall in the same slot of a lane, one is drawn.
const SLOTS = 400;
const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const TICKS_MS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14, 30, 90, 365].map((count) => count * DAY),
];
const TICK_WIDTH_PX = 95;

export function drawLanes(log, range, shareOf, widthPx) {
  const { marks, published, points } = log;
  const ofWriters = marks.filter((mark) => !OF_THE_LOG.includes(mark.kind));
  const byWriter = Map.groupBy(ofWriters, (mark) => mark.writer);
  const writers = [...new Set([...FIRST, ...byWriter.keys()])].filter((name) => byWriter.has(name));
  const eras = marks.filter((mark) => mark.kind === "era");
  const inRange = (mark) => mark.time_ms >= range.from && mark.time_ms <= range.to;
  const drawn = (some) => markElements(some.filter(inRange), shareOf);
  const lanes = writers.slice(0, MOST_LANES).map((name) => {
    const own = byWriter.get(name);
    const link = h("a", linkTo(pageOf({ kind: "writer", name })), name);
    const told = [...own, ...eras].sort((a, b) => parseInt(a.position) - parseInt(b.position));
    return [link, h("div.track", stretches(told, range, shareOf), drawn(own))];
  });
  if (writers.length > MOST_LANES) {
    const others = writers.slice(MOST_LANES).flatMap((name) => byWriter.get(name));
    lanes.push([h("span.muted", `${writers.length - MOST_LANES} more`), h("div.track", drawn(others))]);
  }
  const incidents = incidentLane(log, range, shareOf, widthPx);
  if (incidents) lanes.unshift(incidents);
  const ofLog = marks.filter((mark) => OF_THE_LOG.includes(mark.kind));
  if (ofLog.length) lanes.push([h("span.muted", "the log"), h("div.track", drawn(ofLog))]);
  if (published.length) lanes.push([h("span.muted", "published"), h("div.track", drawn(published))]);
  const waitingAt = (point) => sum(Object.values(point.waiting));
  const waiting = stepChart(points, waitingAt, shareOf, { look: "warn" });
  const peak = number(Math.max(0, ...points.map(waitingAt)));
  lanes.push([h("span.muted.tall", `waiting, 0 to ${peak}`), h("div.track.tall", waiting)]);
  const kinds = new Set([...marks, ...published].map((mark) => mark.kind));
  return {
    names: lanes.map(([name]) => name),
    tracks: [lanes.map(([, track]) => track), axis(range, shareOf, widthPx)],
    legend: Object.entries(LEGEND).map(([kind, word]) => kinds.has(kind) && h("span", h(`i.mark.${kind}`), word)),
  };
}

/** A crash is not in the log, so a term is drawn until the next claim. */
function stretches(marks, range, shareOf) {
  const drawn = new Map();
  let look = null;
  marks.forEach((mark, index) => {
    if (CLAIMS.includes(mark.kind) || mark.kind === "sync_completed") look = "leading";
    else look = mark.kind === "sync_started" ? "syncing" : null;
    const [left, right] = [mark.time_ms, marks[index + 1]?.time_ms ?? range.to].map(shareOf);
    const style = { left: percentOf(left), width: percentOf(right - left) };
    if (look && right > left) drawn.set(`${look}${Math.round(left * SLOTS)}`, [look, style]);
  });
  return [...drawn.values()].map(([kind, style]) => h(`div.stretch.${kind}`, { style }));
}

function markElements(marks, shareOf) {
  const slots = new Map(marks.map((mark) => [`${mark.kind}${Math.round(shareOf(mark.time_ms) * SLOTS)}`, mark]));
  return [...slots.values()].map((mark) =>
    h(`i.mark.${mark.kind}`, {
      style: { left: percentOf(shareOf(mark.time_ms)) },
      title: titleOf(mark),
      "data-page": mark.thing && JSON.stringify(pageOf(mark.thing)),
      "data-position": mark.position,
    }),
  );
}

function titleOf({ kind, time, message, more }) {
  const text = kind === "published" ? message : capital(message);
  return `${timeOfDay(Date.parse(time))} ${text}${more ? ` (and ${number(more)} more)` : ""}`;
}

function axis({ from, to }, shareOf, widthPx) {
  const shortestMs = ((to - from) * TICK_WIDTH_PX) / Math.max(widthPx, TICK_WIDTH_PX);
  const stepMs = TICKS_MS.find((each) => each >= shortestMs) ?? shortestMs;
  const [start, end] = stepMs >= DAY ? [0, 10] : stepMs >= HOUR ? [5, 16] : [11, stepMs >= MINUTE ? 16 : stepMs >= SECOND ? 19 : 23];
  const ticks = [];
  for (let ms = Math.ceil(from / stepMs) * stepMs; shareOf(ms) < 0.96; ms += stepMs) {
    const label = isoTime(ms).slice(start, end).replace("T", " ");
    ticks.push(h("span", { style: { left: percentOf(shareOf(ms)) } }, label));
  }
  return h("div.axis", ticks);
}
