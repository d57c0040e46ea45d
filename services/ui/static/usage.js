// Who used what: resource-hours, waits, evictions and lost work, up to the chosen moment.

import { go, linkTo, OVERVIEW } from "./address.js";
import { card, h, percentOf, quiet } from "./dom.js";
import { capital, counted, dayAndTime, duration, number } from "./format.js";

const MOST_UNSEEN = 20;

const time = (text) => dayAndTime(Date.parse(text)).slice(0, 19);
const span = (seconds) => (seconds ? duration(seconds * 1000) : "0 s");
const nameOf = ({ resource, unit }) => `${resource} ${unit ? `${unit}-` : ""}hours`;

export function usagePage(answer) {
  const { by, period, groupings, periods, since, until, rows, more, notices } = answer;
  const choice = (key, chosen) => (each) => h("button", { "aria-pressed": each === chosen, onclick: () => go({ [key]: each }) }, each);
  const command = `wakeline usage --by ${by} --since ${since} --until ${until} -o csv`;
  return [
    h("div.title", h("a", linkTo(OVERVIEW), "Overview"), h("span.muted", "/"), h("h1", "Usage"), h("code", command)),
    notices.map((text) => h("p.notice", text)),
    card(
      "Usage",
      h("span.muted", `${time(since)} to ${time(until)} UTC`),
      h(
        "div.usage-choices",
        h("span.buttons", { role: "group", "aria-label": "By" }, groupings.map(choice("usage", by))),
        h("span.buttons", { role: "group", "aria-label": "Period" }, periods.map(choice("period", period))),
      ),
      rows.length ? table(answer) : quiet("No pod ran or waited in this period."),
      more > 0 && quiet(`And ${number(more)} that used less. The command above lists all.`),
    ),
    unseenCard(answer),
  ];
}

function table({ by, columns, rows }) {
  const [main] = columns;
  const hours = (seconds, column) => (seconds[column.resource] ?? 0) / column.per_hour;
  const shown = (value) => (value >= 10 ? number(+value.toFixed(1)) : value > 0 && value < 0.0005 ? "<0.001" : number(value));
  const most = main && hours(rows[0].resource_seconds, main);
  const headings = [capital(by.replace("label:", "label ")), ...columns.map(nameOf), "Started", "Wait, median", "90%", "Longest", "Evictions", main && `Lost ${nameOf(main)}`];
  const cells = ({ name, resource_seconds, started, wait_seconds, evictions, lost_resource_seconds }) => [
    h("th", { scope: "row" }, name, most > 0 && h("div.share", { style: { width: percentOf(hours(resource_seconds, main) / most) } })),
    columns.map((column) => h("td", shown(hours(resource_seconds, column)))),
    h("td", number(started)),
    ["p50", "p90", "max"].map((rank) => h("td", wait_seconds ? span(wait_seconds[rank]) : "–")),
    h(evictions ? "td.warn" : "td", number(evictions)),
    main && h("td", shown(hours(lost_resource_seconds, main))),
  ];
  const head = h("tr", headings.filter(Boolean).map((text) => h("th", { scope: "col" }, text)));
  return h("div.usage", { tabindex: 0 }, h("table", h("thead", head), h("tbody", rows.map((row) => h("tr", cells(row))))));
}

function unseenCard({ unseen }) {
  if (!unseen.length) return null;
  const longest = unseen.toSorted((a, b) => b.seconds - a.seconds).slice(0, MOST_UNSEEN);
  const rows = longest.map(({ since, until, seconds, cause }) => h("li", h("b", span(seconds)), ` from ${time(since)} to ${time(until)}: ${cause}.`));
  const more = unseen.length > longest.length && quiet(`And ${counted(unseen.length - longest.length, "shorter period")}.`);
  return card("Not seen", h("span.muted", "usage may be missing from these periods"), h("ul.rows", rows), more);
}
