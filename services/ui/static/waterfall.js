// A trace as a waterfall. A span is a link to the moment at which it began.

import { linkTo } from "./address.js";
import { card, h, percentOf, prose, quiet } from "./dom.js";
import { duration, timeOfDay } from "./format.js";

const INDENT_PX = 14;

/** Open spans have lasted until `now.ms`. If the log has `ended` there, they may have gone on. */
export function waterfall(trace, title, now) {
  if (trace.error) return card(title, null, h("p.muted", prose(trace.error)));
  const { spans, more_pods, thing } = trace;
  if (!spans.length) return card(title, null, quiet("It has no spans up to this moment."));
  const endOf = (span) => span.end_ms ?? Math.max(now.ms, span.start_ms);
  const fromMs = spans.reduce((least, span) => Math.min(least, span.start_ms), Infinity);
  const lengthMs = spans.reduce((most, span) => Math.max(most, endOf(span) - fromMs), 1);
  const rows = spans.map((span) => {
    const tookMs = Math.max(0, endOf(span) - span.start_ms);
    const open = span.end_ms === null;
    const style = { left: percentOf((span.start_ms - fromMs) / lengthMs) };
    if (!span.instant) style.width = percentOf(tookMs / lengthMs);
    const look = `${span.instant ? "instant" : open ? "open" : ""}.${span.error ? "failed" : ""}`;
    const detail = span.error ?? (span.thing.name !== thing.name && span.thing.name);
    const hint = `${timeOfDay(span.start_ms)} ${span.service}: ${span.message}${span.error ? `\n${span.error}` : ""}`;
    const soFar = now.ended ? (tookMs ? `over ${duration(tookMs)}` : "not ended") : `${duration(tookMs)} so far`;
    return h(
      "a.span",
      { ...linkTo({ at: span.position }), title: hint },
      h("span", { style: { paddingLeft: `${span.depth * INDENT_PX}px` } }, span.name, " ", h(span.error ? "span.bad" : "span.muted", detail)),
      h("span.lane", h(`i.bar.by.${look}`, { style, "data-service": span.service })),
      h("span.muted", span.instant ? "" : open ? soFar : duration(tookMs)),
    );
  });
  const services = [...new Set(spans.map((span) => span.service))];
  const legend = services.map((name) => h("span", h("i.swatch.by", { "data-service": name }), name));
  const aside = [h("span.muted", `${duration(lengthMs)} from ${timeOfDay(fromMs)}`), h("span.legend", legend)];
  return card(title, aside, h("div.scroll", rows), more_pods && quiet("Older pods are left out."));
}
