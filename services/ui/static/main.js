// Keeps the timeline and the view in step with the address and with the log.

import * as address from "./address.js";
import { ask, coalesced, INDEXING, isPassing, NEEDS_TOKEN } from "./api.js";
import { byId, fill, h, prose, visible } from "./dom.js";
import { listenToKeys } from "./keys.js";
import { overview, waitingList } from "./overview.js";
import { startSearch } from "./search.js";
import { emptyLog, failure, indexing, signIn } from "./states.js";
import { startTheme } from "./theme.js";
import { thingPage } from "./thing.js";
import * as timeline from "./timeline.js";

const POLL_MS = 1000;
const LONGEST_POLL_MS = 10_000;
// A page that follows a large log leaves the server idle for this many times as long as it works.
const REST_PER_WORK = 2;

const view = byId("view");
let log = null;
let trouble = null;
let silent = [];
let polling = 0;
let signingIn = false;
let viewTookMs = 0;
let shown = { view: null, asked: null };
let timelineRange = null;

// A growing log must not take away text that is being copied, or a link in the middle of a click.
const isInHand = () => !getSelection().isCollapsed || view.matches(":active");
const rangeAsked = () => JSON.stringify(address.pick("from", "to"));

const loadTimeline = coalesced(async () => {
  clearTimeout(polling);
  if (signingIn) return;
  const [began, range] = [performance.now(), rangeAsked()];
  const version = range === timelineRange ? log?.version : null;
  const reply = await ask("timeline", { ...address.pick("from", "to"), version });
  if (reply.status === NEEDS_TOKEN) return askForToken();
  trouble = reply.status === 200 ? null : reply;
  silent = reply.body.silent ?? [];
  if (reply.body.extent) {
    [log, timelineRange] = [reply.body, range];
    timeline.show(log);
  }
  showNotices();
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
  const parameters = address.pick("at", "thing", "n", "uid", "waiting", "resource");
  const [question, render] = parameters.thing
    ? ["thing", thingPage]
    : parameters.waiting
      ? ["waiting", waitingList]
      : ["overview", overview];
  const asked = JSON.stringify([parameters, log.extent.log_id, timelineRange]);
  if (asked === shown.asked) {
    if (shown.version === log.version || isInHand()) return;
    // A past moment never changes, but the charts' axis does.
    if (shown.past) return redraw();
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
  fill(view, settled ? render(reply.body, log) : progress || failure(reply));
  setBusy(false);
  document.title = visible([parameters.thing ?? parameters.waiting, "Wakeline"].filter(Boolean).join(" · "));
  if (shown.view && key !== shown.view) {
    scrollTo(0, 0);
    view.focus({ preventScroll: true });
  }
  const past = settled && parameters.at && reply.body.moment.time_ms < endMs && reply.body;
  shown = { view: key, asked: isPassing(reply) ? null : asked, version, past, render };
  timeline.moveCursors();
});

function setBusy(busy) {
  view.setAttribute("aria-busy", busy);
  byId("busy").classList.toggle("on", busy);
}

function redraw() {
  shown.version = log.version;
  if (shown.render === overview) fill(view, overview(shown.past, log));
  timeline.moveCursors();
}

function showInstead(content) {
  shown = { view: null, asked: null };
  setBusy(false);
  if (view.textContent !== content.textContent) fill(view, content);
}

function showNotices() {
  const { damage, gaps = [] } = log?.extent ?? {};
  const texts = gaps.map((gap) => `Records ${gap.first} to ${gap.resumes - 1} are left out. ${gap.cause}`);
  if (damage) texts.push(`${damage} This page shows what can be read.`);
  if (log && trouble?.status === INDEXING) texts.push("Catching up with the log.");
  else if (log && trouble) texts.push(`${trouble.body.error} What you see may be out of date.`);
  const alarm = silent.length > 0 && h("p.notice.bad", h("b", "No heartbeats now from: "), silent.join(", "));
  const notices = h("div", alarm, texts.map((text) => h("p.notice", prose(text))));
  if (notices.textContent !== byId("notices").textContent) fill(byId("notices"), notices);
}

function askForToken() {
  if (signingIn) return;
  [signingIn, log] = [true, null];
  byId("timeline").hidden = true;
  shown = { view: null, asked: null };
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
document.addEventListener("visibilitychange", () => document.hidden || loadTimeline());
startTheme();
startSearch();
timeline.start();
listenToKeys();
fill(view, indexing([0, 0]));
loadTimeline();
