// Keeps the timeline and the view in step with the address and with the log.

import * as address from "./address.js";
import { ask, coalesced, INDEXING, isPassing, NEEDS_TOKEN, TOKEN } from "./api.js";
import { byId, fill, refill, returnTo } from "./dom.js";
import { listenToKeys } from "./keys.js";
import { linePage } from "./line.js";
import { showNotices, showSource, showTitle } from "./notices.js";
import { overview, waitingList } from "./overview.js";
import { startSearch } from "./search.js";
import { emptyLog, failure, indexing, signIn } from "./states.js";
import { forget, recall } from "./stored.js";
import { startTheme } from "./theme.js";
import { thingPage } from "./thing.js";
import * as timeline from "./timeline.js";
import { usagePage } from "./usage.js";

// Each is shown if the address has its key, which is also the name of its question.
const VIEWS = { thing: thingPage, line: linePage, waiting: waitingList, usage: usagePage };
const POLL_MS = 1000;
const LONGEST_POLL_MS = 10_000;
// A page that follows a large log leaves the server idle for this many times as long as it works.
const REST_PER_WORK = 2;

const view = byId("view");
let log = null;
let trouble = null;
let polling = 0;
let signingIn = false;
let viewTookMs = 0;
let shown = { view: null, asked: null };
let timelineRange = null;

// A growing log must not take away text that is being copied, or a link in the middle of a click.
const isSelected = () => !getSelection().isCollapsed && getSelection().containsNode(view, true);
const isInHand = () => isSelected() || view.matches(":active");
const rangeAsked = () => JSON.stringify(address.pick("from", "to"));

const loadTimeline = coalesced(async () => {
  clearTimeout(polling);
  if (signingIn) return;
  const [began, range] = [performance.now(), rangeAsked()];
  const version = range === timelineRange ? log?.version : null;
  const reply = await ask("timeline", { ...address.pick("from", "to"), version });
  if (reply.status === NEEDS_TOKEN) return askForToken();
  trouble = reply.status === 200 ? null : reply;
  if (reply.body.extent) timelineRange = range;
  if (!trouble) {
    const before = log;
    log = { ...log, ...reply.body };
    // While services run, time goes on though nothing is logged.
    log.now_ms = Math.max(log.extent.last_ms, log.beat_ms);
    if (reply.body.extent || log.now_ms !== before.now_ms) timeline.show(log);
    byId("sign-out").hidden = !recall(TOKEN);
  }
  showFrame();
  if (log) loadView();
  else showInstead(reply.status === INDEXING ? indexing(reply.body.indexing) : failure(reply));
  const restMs = REST_PER_WORK * (performance.now() - began + viewTookMs);
  const waitMs = Math.min(Math.max(POLL_MS, restMs), LONGEST_POLL_MS);
  polling = setTimeout(() => document.hidden || loadTimeline(), log ? waitMs : POLL_MS);
});

const loadView = coalesced(async () => {
  viewTookMs = 0;
  if (!log || signingIn) return;
  if (!log.extent.events) return showInstead(emptyLog(log.extent));
  const parameters = address.pick(...address.VIEW_KEYS, "at", "resource", "queues", "incidents", "period");
  const [question, render] = Object.entries(VIEWS).find(([key]) => parameters[key]) ?? ["overview", overview];
  const asked = JSON.stringify([parameters, log.extent.log_id, timelineRange]);
  if (asked === shown.asked) {
    if (isInHand()) return;
    // A past moment never changes, but the charts' axis does.
    if (shown.version === log.version || shown.past) return redraw();
  }
  const [began, key] = [performance.now(), address.viewKey()];
  const [version, endMs] = [log.version, log.extent.last_ms];
  const onlyGrew = asked === shown.asked;
  setBusy(!onlyGrew);
  const reply = await ask(question, parameters);
  viewTookMs = performance.now() - began;
  if (reply.status === NEEDS_TOKEN) return askForToken();
  if (!log || key !== address.viewKey()) return void (shown.asked = null);
  if (onlyGrew && isInHand()) return;
  const settled = reply.status === 200;
  if (isPassing(reply) && key === shown.view) return void (shown.asked = null);
  if (settled) timeline.locate(parameters.at, reply.body.moment);
  const progress = reply.status === INDEXING && indexing(reply.body.indexing);
  const answer = settled && reply.body;
  refill(view, () => (answer ? render(answer, log) : progress || failure(reply)));
  showTitle(log, parameters.thing ?? parameters.waiting ?? (parameters.usage && "Usage"));
  if (shown.view && key !== shown.view) {
    scrollTo(0, 0);
    view.focus({ preventScroll: true });
  }
  const past = settled && parameters.at && answer.moment.time_ms < endMs;
  shown = { view: key, asked: isPassing(reply) ? null : asked, version, past, render, answer, nowMs: log.now_ms };
  setBusy(false);
  showFrame();
  if (!isPassing(reply)) returnToPlace();
});

function returnToPlace() {
  const place = address.placeLeft();
  if (!place) return;
  returnTo(view, place);
  // The heat map learns its height only after a first layout.
  scrollTo(0, place.y);
  requestAnimationFrame(() => requestAnimationFrame(() => scrollY < place.y && scrollTo(0, place.y)));
}

/** All that stands around the view and depends on it. */
function showFrame() {
  const paused = Boolean(shown.answer) && !address.get("at") && isSelected();
  byId("paused").hidden = !paused;
  timeline.pauseAt(paused ? shown.nowMs : null);
  showSource(log, trouble);
  showNotices(log, trouble, shown.answer?.moment);
}

function setBusy(busy) {
  view.setAttribute("aria-busy", busy);
  byId("busy").classList.toggle("on", busy);
}

function redraw() {
  const grew = shown.nowMs !== log.now_ms && (!shown.past || shown.render === overview);
  Object.assign(shown, { version: log.version, nowMs: log.now_ms });
  if (grew && shown.answer) refill(view, () => shown.render(shown.answer, log));
  timeline.moveCursors();
  returnToPlace();
}

function showInstead(content) {
  shown = { view: null, asked: null };
  setBusy(false);
  if (view.textContent !== content.textContent) fill(view, content);
}

/** A new load keeps nothing of the log in the page's memory. */
function signOut() {
  forget(TOKEN);
  location.reload();
}

function askForToken() {
  if (signingIn) return;
  [signingIn, log] = [true, null];
  byId("timeline").hidden = byId("sign-out").hidden = true;
  shown = { view: null, asked: null };
  showFrame();
  setBusy(false);
  const signedIn = () => {
    signingIn = false;
    loadTimeline();
  };
  fill(view, signIn(signedIn));
  view.querySelector("input").focus();
}

address.onChange(() => {
  timeline.moveCursors();
  if (!log || rangeAsked() !== timelineRange) loadTimeline();
  else loadView();
});
byId("home").addEventListener("click", address.linkTo(address.OVERVIEW).onclick);
byId("usage").addEventListener("click", () => address.go({ ...address.OVERVIEW, usage: "queue" }, { push: true }));
document.addEventListener("visibilitychange", () => document.hidden || loadTimeline());
byId("sign-out").addEventListener("click", signOut);
addEventListener("storage", ({ key, newValue }) => key === TOKEN && newValue === null && signOut());
document.addEventListener("selectionchange", showFrame);
startTheme();
startSearch();
timeline.start();
listenToKeys();
fill(view, indexing([0, 0]));
loadTimeline();
