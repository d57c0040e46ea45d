// A step chart on the timeline's axis. It stretches to its box, so resizing costs no script.

const WIDTH = 1000;
const HEIGHT = 100;

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** `shareOf` puts a time between 0 and 1. A `limit` is drawn as a dashed line. */
export function stepChart(points, valueOf, shareOf, { limit = null, look = "" } = {}) {
  const values = points.map(valueOf);
  const top = Math.max(1, limit ?? 0, ...values);
  const y = (value) => (HEIGHT - 2 - (value / top) * (HEIGHT - 6)).toFixed(1);
  const steps = points.map((point, index) => {
    return `H${(shareOf(point.time_ms) * WIDTH).toFixed(1)}V${y(values[index])}`;
  });
  const line = `M0 ${y(0)}${steps.join("")}H${WIDTH}`;
  const viewBox = `0 0 ${WIDTH} ${HEIGHT}`;
  const chart = svg("svg", { class: `chart ${look}`, viewBox, preserveAspectRatio: "none", "aria-hidden": true });
  chart.append(svg("path", { class: "area", d: `${line}V${y(0)}Z` }), svg("path", { d: line }));
  if (limit !== null) chart.append(svg("path", { class: "limit", d: `M0 ${y(limit)}H${WIDTH}` }));
  return chart;
}
