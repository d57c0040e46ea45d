// The waiting jobs in the scheduler's order, with when each may start.

import { linkTo, OVERVIEW } from "./address.js";
import { card, h, quiet } from "./dom.js";
import { capital, counted, dayAndTime, duration, number } from "./format.js";
import { thingLink } from "./parts.js";
import { nowOf } from "./timeline.js";

const GROUNDS = { room: "no job has to finish", declared: "by declared run times", history: "by like jobs' history" };
const HEADINGS = ["Place", "Job", "Queue", "User", "GPUs", "Waited", "Starts", "Blocked by"];

export function lineCard({ line, moment }, log) {
  if (!line) return null;
  const all = h("a", linkTo({ ...OVERVIEW, line: "all" }), line.more ? "Show the whole line" : "Open");
  return card("Line", all, line.jobs.length > 0 && table(line, nowOf(moment, log)));
}

export function linePage({ line, moment }, log) {
  const count = counted(line.jobs.length, "job");
  const shown = line.more ? [`The first ${count}. All: `, h("code", "wakeline jobs")] : count;
  return [
    h("div.title", h("a", linkTo(OVERVIEW), "Overview"), h("span.muted", "/"), h("h1", "Line")),
    card("Line", h("span.muted", shown), line.jobs.length ? table(line, nowOf(moment, log)) : quiet("No job waits at this moment.")),
  ];
}

function table({ jobs, as_of_ms }, nowMs) {
  const rows = jobs.map((job) =>
    h(
      "tr",
      h("td", job.place ? h("b", number(job.place)) : h("span.tag.warn", job.state), job.bumped && [" ", h("span.tag", "bumped")]),
      h("td", thingLink(job), job.pods > 1 && h("div.muted", counted(job.pods, "pod"))),
      h("td", thingLink({ kind: "queue", name: job.queue })),
      h("td", job.user),
      h("td", number(job.gpus)),
      h("td", duration(1000 * job.waited_seconds + Math.max(0, nowMs - as_of_ms))),
      h("td", start(job, nowMs)),
      h("td", capital(job.message)),
    ),
  );
  const head = h("thead", h("tr", HEADINGS.map((text) => h("th", { scope: "col" }, text))));
  return h("div.line", { tabindex: 0 }, h("table", head, h("tbody", rows)));
}

function start({ starts_at, estimate_basis }, nowMs) {
  if (!starts_at) return h("span.muted", "unknown");
  const ms = Date.parse(starts_at);
  const when = h("b", { title: `${dayAndTime(ms)} UTC` }, ms - nowMs >= 1000 ? `in ${duration(ms - nowMs)}` : "now");
  return [when, h("div.muted", GROUNDS[estimate_basis])];
}
