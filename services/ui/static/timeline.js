// The time slider: which moment is chosen, which stretch of time shows, and the ways to move both.

import { get, go, pageOf, pick } from "./address.js";
import { byId, fill } from "./dom.js";
import { comparePositions, dayAndTime, isoTime } from "./format.js";
import { drawLanes } from "./lanes.js";

const SHORTEST_RANGE_MS = 20;
const ZOOM = 3;
const CLICK_SLACK_PX = 5;
const EXACT_TIME = /^\d{4}-\d\d-\d\dT[\d:.]+Z$/;
const POSITION = /^\d+(\.\d+)?$/;

const slider = byId("slider");
const field = byId("moment");
let log = null;
let range = { from: 0, to: 1 };
// The position and time of what the view shows, which can lag behind the slider.
let located = {};
let typing = false;
let pausedMs = null;
// The incident that a key last opened. Several may begin at one moment, or have one cause.
let opened = null;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const shareOf = (ms) => clamp((ms - range.from) / (range.to - range.from), 0, 1);

export function show(newest) {
  log = { ...newest, extent: { ...newest.extent, last_ms: newest.now_ms } };
  const { first_ms, last_ms, events } = log.extent;
  const [from, to] = Object.values(pick("from", "to")).map(Date.parse);
  range = { from: clamp(from || first_ms, first_ms, last_ms), to: clamp(to || last_ms, first_ms, last_ms) };
  range.to = Math.max(range.to, range.from + 1);
  byId("timeline").hidden = !events;
  const { names, tracks, legend } = drawLanes(log, range, shareOf, slider.clientWidth);
  fill(byId("lane-names"), names);
  fill(byId("tracks"), tracks);
  fill(byId("legend"), legend);
  byId("zoom-all").disabled = byId("zoom-out").disabled = !from && !to;
  slider.setAttribute("aria-valuemin", first_ms);
  slider.setAttribute("aria-valuemax", last_ms);
  moveCursors();
}

export function locate(at, moment) {
  located = moment;
  // An age such as "10m ago" would mean another moment to whoever gets the link.
  if (at && at === get("at") && !EXACT_TIME.test(at) && !POSITION.test(at)) {
    go({ at: isoTime(moment.time_ms) });
  }
}

/** While the view stands still, so do the cursor and the clock. Null lets them go on. */
export function pauseAt(ms) {
  pausedMs = ms;
  moveCursors();
}

/** The time up to which whatever is still going on is known to have lasted. */
export const nowOf = (moment, { now_ms }) => (get("at") ? Math.min(moment.time_ms, now_ms) : now_ms);

/** It needs no answer from the server, so the slider keeps up with the hand on any log. */
export function moveCursors() {
  if (!log) return;
  const ms = timeMs();
  for (const cursor of document.querySelectorAll(".cursor")) {
    cursor.style.setProperty("--at", shareOf(ms));
    cursor.hidden = ms < range.from || Math.min(ms, log.extent.last_ms) > range.to;
  }
  if (!typing) field.value = dayAndTime(ms);
  if (located.position) byId("position").textContent = `position ${located.position}`;
  byId("follow").setAttribute("aria-pressed", !get("at") && pausedMs === null);
  slider.setAttribute("aria-valuenow", clamp(ms, log.extent.first_ms, log.extent.last_ms));
  slider.setAttribute("aria-valuetext", `${dayAndTime(ms)} UTC`);
}

export const moves = {
  by: (share) => goToTime(timeMs() + Math.sign(share) * Math.max(1, Math.abs(share) * (range.to - range.from))),
  toStart: () => go({ at: isoTime(log.extent.first_ms), from: null, to: null }),
  toEnd() {
    getSelection().removeAllRanges();
    go({ at: null, to: null });
  },
  toRecord(step) {
    const now = POSITION.test(get("at")) ? get("at") : (located.position ?? log.extent.last);
    const [first, last] = [log.extent.first, log.extent.last].map((each) => parseInt(each));
    go({ at: String(clamp(parseInt(now) + step, first, last)) });
  },
  toMark(step) {
    const now = get("at")?.match(/^\d+\.\d+$/)?.[0] ?? located.position ?? log.extent.last;
    const beyond = log.marks.filter((mark) => comparePositions(mark.position, now) * step > 0);
    if (beyond.length) go({ at: beyond.at(step > 0 ? 0 : -1).position });
  },
  toIncident(step) {
    const idOf = ({ kind, position, cause }) => JSON.stringify([position, kind, cause]);
    const all = log.incidents.toSorted((a, b) => a.since_ms - b.since_ms || idOf(a).localeCompare(idOf(b)));
    const here = all.findIndex((each) => idOf(each) === opened && pageOf(each.cause).thing === get("thing"));
    const next = here < 0 ? all.at(step > 0 ? 0 : -1) : all[here + step];
    if (!next) return;
    opened = idOf(next);
    go({ ...pageOf(next.cause), at: next.at }, { push: true });
  },
  zoom(step) {
    const { first_ms, last_ms } = log.extent;
    const spanMs = Math.max((range.to - range.from) / ZOOM ** step, SHORTEST_RANGE_MS);
    if (spanMs >= last_ms - first_ms - ZOOM) return moves.zoomAll();
    const from = clamp(timeMs() - spanMs / 2, first_ms, last_ms - spanMs);
    range = { from, to: from + spanMs };
    go({ from: isoTime(from), to: get("at") && isoTime(range.to) });
  },
  zoomAll: () => go({ from: null, to: null }),
};

export function start() {
  let box = null;
  const scrub = (event) => {
    const share = clamp((event.clientX - box.left) / box.width, 0, 1);
    goToTime(range.from + share * (range.to - range.from));
  };
  // A mark or an incident opens on a click. A drag or a scroll may begin on one too.
  let pressed = null;
  slider.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    const mark = event.target.closest("[data-page], [data-position]");
    pressed = mark && { ...mark.dataset, x: event.clientX };
    box = slider.getBoundingClientRect();
    slider.setPointerCapture(event.pointerId);
    if (!pressed) scrub(event);
  });
  slider.addEventListener("pointermove", (event) => {
    if (!slider.hasPointerCapture(event.pointerId)) return;
    if (pressed && Math.abs(event.clientX - pressed.x) > CLICK_SLACK_PX) pressed = null;
    if (!pressed) scrub(event);
  });
  slider.addEventListener("pointerup", () => {
    if (pressed) go({ ...JSON.parse(pressed.page ?? "{}"), at: pressed.position }, { push: Boolean(pressed.page) });
  });
  slider.addEventListener("lostpointercapture", () => (pressed = null));
  field.addEventListener("focus", () => (typing = true));
  field.addEventListener("blur", () => {
    typing = false;
    moveCursors();
  });
  field.addEventListener("keydown", (event) => {
    if (event.key === "Enter") go({ at: inUtc(field.value.trim()) }, { push: true });
    if (event.key === "Enter" || event.key === "Escape") slider.focus();
  });
  byId("follow").addEventListener("click", moves.toEnd);
  byId("zoom-in").addEventListener("click", () => moves.zoom(1));
  byId("zoom-out").addEventListener("click", () => moves.zoom(-1));
  byId("zoom-all").addEventListener("click", moves.zoomAll);
  addEventListener("resize", () => log && show(log));
}

function timeMs() {
  const at = get("at");
  if (!at) return pausedMs ?? log.extent.last_ms;
  const stated = EXACT_TIME.test(at) ? Date.parse(at) : NaN;
  return Number.isNaN(stated) ? (located.time_ms ?? log.extent.last_ms) : stated;
}

function goToTime(ms) {
  go({ at: isoTime(clamp(ms, log.extent.first_ms, log.extent.last_ms)) });
}

/** The page shows UTC, so a time typed with no zone is UTC, and on the day that is showing. */
function inUtc(text) {
  const match = /^(?:(\d{4}-\d\d-\d\d)[ T])?(\d\d?):(\d\d)(:\d\d(?:\.\d+)?)?$/.exec(text);
  if (!match) return text;
  const [, day = isoTime(timeMs()).slice(0, 10), hour, minute, seconds = ":00"] = match;
  return `${day}T${hour.padStart(2, "0")}:${minute}${seconds}Z`;
}
