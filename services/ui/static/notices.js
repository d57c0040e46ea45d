// What a reader must know before trusting the view: which log it is, and what it cannot tell.

import { get } from "./address.js";
import { INDEXING } from "./api.js";
import { byId, fill, h, prose, visible } from "./dom.js";
import { dayAndTime } from "./format.js";

const WHILE_STOPPED = {
  controller: "Changes to WorkerSets, queues and models are not seen.",
  shim: "Changes to pods and nodes are not seen.",
  scheduler: "No pod is placed.",
  recorder: "Nothing that happens in the cluster is logged.",
};

/** `trouble` is the last reply if it was no answer, and `moment` what the view shows. */
export function showNotices(log, trouble, moment) {
  const { damage, gaps = [] } = log?.extent ?? {};
  const texts = gaps.map((gap) => `Records ${gap.first} to ${gap.resumes - 1} are left out. ${gap.cause}`);
  if (damage) texts.push(`${damage} This page shows what can be read.`);
  if (log && trouble?.status === INDEXING) texts.push("Catching up with the log.");
  else if (log && trouble) texts.push(`${trouble.body.error} What you see may be out of date.`);
  if (log && !log.live && get("at") && moment?.time_ms > log.now_ms) {
    texts.push(`The log ends before this moment, at ${dayAndTime(log.now_ms)}. This is how things stood then.`);
  }
  const [silent, stopped] = [(!trouble && log?.silent) || [], moment?.stopped ?? []];
  const effects = stopped.map((name) => Object.hasOwn(WHILE_STOPPED, name) && ` ${WHILE_STOPPED[name]}`);
  const notices = h(
    "div",
    silent.length > 0 && h("p.notice.bad", h("b", "No heartbeats now from: "), silent.join(", ")),
    stopped.length > 0 && h("p.notice", h("b", "Stopped at this moment: "), `${stopped.join(", ")}.`, effects),
    texts.map((text) => h("p.notice", prose(text))),
  );
  if (notices.textContent !== byId("notices").textContent) fill(byId("notices"), notices);
}

export function showSource(log, trouble) {
  const { address = "", cluster = "default" } = log?.source ?? {};
  const live = log?.live && !trouble;
  const source = h(
    "span",
    { title: log && `${address}, cluster ${cluster}, log ${log.extent.log_id}` },
    cluster !== "default" && h("b", cluster),
    h("span.address", h("bdi", address)),
    log && h(live ? "span.tag.good" : "span.tag", live ? "live" : "not live"),
  );
  if (!source.isEqualNode(byId("source").firstChild)) fill(byId("source"), source);
}

/** Tabs of several logs must differ too. */
export function showTitle(log, subject) {
  const { address, cluster } = log.source;
  const name = cluster === "default" ? address.split("/").at(-1) : cluster;
  document.title = visible([subject, name, "Wakeline"].filter(Boolean).join(" · "));
}
