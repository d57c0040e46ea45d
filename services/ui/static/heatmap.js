// The nodes as a grid on one canvas, since thousands of elements could not follow the slider.

import { go, pageOf } from "./address.js";
import { h, visible } from "./dom.js";
import { amount } from "./format.js";
import { shortNames, withoutDomains } from "./names.js";

const HEAT = [0, 1, 2, 3, 4, 5].map((level) => `heat-${level}`);
const TALLEST_PX = 340;
const LABELLED = { width: 68, height: 28, most: 120, rows: 12, letter: 6.7, margin: 16 };
// Faults do not rest on colour alone.
const SIGNS = { violet: "!", warn: "/", bad: "×" };
const HINT = "Point at a node, or use the arrow keys.";

const canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": "Heat map of the nodes" });
const readout = h("span.readout.muted", { "aria-live": "polite" }, HINT);
const swatch = (colour) => h("i.swatch", { style: { background: `var(--${colour})` } }, SIGNS[colour]);
const legend = h(
  "span.legend",
  h("span", "empty", h("span.ramp", HEAT.map(swatch)), "full"),
  h("span", swatch("violet"), "overbooked"),
  h("span", swatch("warn"), "cordoned"),
  h("span", swatch("bad"), "not ready"),
);
const element = h("div.heat", canvas, h("footer", readout, legend));
let nodes = { names: [] };
let resource = "";
let grid = null;
let labels = { key: "", texts: [] };
let chosen = -1;
let palette = null;
let widthPx = 0;

/** Always the same element, so that it keeps its focus and its size from moment to moment. */
export function heatMap(newNodes, newResource) {
  chosen = newNodes.names.indexOf(nodes.names[chosen]);
  nodes = { ...newNodes, not_ready: new Set(newNodes.not_ready), cordoned: new Set(newNodes.cordoned) };
  resource = newResource;
  draw();
  return element;
}

function colourOf(index) {
  const [used, room] = [nodes.used[index], nodes.allocatable[index]];
  if (nodes.not_ready.has(index)) return "bad";
  if (used > room) return "violet";
  if (nodes.cordoned.has(index)) return "warn";
  return room ? HEAT[Math.ceil((used / room) * 5)] : "card";
}

function describe(index) {
  const [used, room] = [nodes.used[index], nodes.allocatable[index]].map((each) => amount(resource, each));
  const faults = [nodes.not_ready.has(index) && "not ready", nodes.cordoned.has(index) && "cordoned"];
  return [`${nodes.names[index]}: ${used} of ${room} ${resource}`, ...faults.filter(Boolean)].join(", ");
}

function layOut(count) {
  if (count <= LABELLED.most) {
    const most = Math.max(1, Math.floor(widthPx / LABELLED.width));
    const longest = Math.max(...withoutDomains(nodes.names).map((name) => name.length));
    const roomy = Math.floor(widthPx / (longest * LABELLED.letter + LABELLED.margin));
    const wanted = Math.min(roomy, Math.max(4, Math.ceil(count / 8)));
    const columns = Math.min(most, Math.max(wanted, Math.ceil(count / LABELLED.rows)));
    return { columns, width: widthPx / columns, height: LABELLED.height, gap: 3, labelled: true };
  }
  const side = Math.min(24, Math.max(4, Math.floor(Math.sqrt((widthPx * TALLEST_PX) / count))));
  const columns = Math.max(1, Math.floor(widthPx / side));
  return { columns, width: side, height: side, gap: side > 12 ? 2 : 1, labelled: false };
}

function draw() {
  const count = nodes.names.length;
  if (!widthPx || !count) return;
  const { columns, width, height, gap, labelled } = (grid = layOut(count));
  const heightPx = Math.ceil(count / columns) * height;
  canvas.style.height = `${heightPx}px`;
  canvas.width = Math.round(widthPx * devicePixelRatio);
  canvas.height = Math.round(heightPx * devicePixelRatio);
  const letters = Math.floor((width - LABELLED.margin) / LABELLED.letter);
  const key = labelled ? JSON.stringify([letters, nodes.names]) : "";
  if (key !== labels.key) labels = { key, texts: labelled ? shortNames(nodes.names, letters).map(visible) : [] };
  palette ??= readPalette();
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const box = (index) => [Math.round((index % columns) * width), Math.floor(index / columns) * height, Math.floor(width) - gap, height - gap];
  pen.font = `${Math.min(11, height)}px ${getComputedStyle(document.body).fontFamily}`;
  Object.assign(pen, { textAlign: "center", textBaseline: "middle" });
  for (const [colour, indexes] of Map.groupBy(nodes.names.keys(), colourOf)) {
    pen.fillStyle = palette[colour === "card" ? "line" : colour];
    for (const index of indexes) pen.fillRect(...box(index));
    // A node that has none of the resource is an outline.
    for (const [x, y, w, tall] of colour === "card" ? indexes.map(box) : []) pen.clearRect(x + 1, y + 1, w - 2, tall - 2);
    pen.fillStyle = palette[colour === "card" ? "muted" : HEAT.slice(0, 4).includes(colour) ? "text" : "card"];
    const sign = SIGNS[colour] ?? "";
    for (const index of labelled || sign ? indexes : []) {
      const [x, y, w, tall] = box(index);
      pen.fillText(`${sign} ${labels.texts[index] ?? ""}`.trim(), x + w / 2, y + tall / 2 + 1, w - 2 * labelled);
    }
  }
  if (chosen >= 0) {
    Object.assign(pen, { strokeStyle: palette.text, lineWidth: 2 });
    pen.strokeRect(...box(chosen));
  }
  const text = chosen >= 0 ? visible(describe(chosen)) : HINT;
  if (readout.textContent !== text) readout.textContent = text;
}

function readPalette() {
  const probe = document.body.appendChild(h("i"));
  const colours = [...HEAT, "bad", "warn", "violet", "card", "line", "text", "muted"].map((name) => {
    probe.style.color = `var(--${name})`;
    return [name, getComputedStyle(probe).color];
  });
  probe.remove();
  return Object.fromEntries(colours);
}

function choose(index) {
  if (index === chosen) return;
  chosen = index;
  draw();
}

function indexAt({ offsetX, offsetY }) {
  const column = Math.floor(offsetX / grid.width);
  const index = Math.floor(offsetY / grid.height) * grid.columns + column;
  return column < grid.columns && index < nodes.names.length ? index : -1;
}

function open(index) {
  if (index >= 0) go(pageOf({ kind: "node", name: nodes.names[index] }), { push: true });
}

canvas.addEventListener("pointermove", (event) => choose(indexAt(event)));
canvas.addEventListener("pointerleave", () => choose(-1));
canvas.addEventListener("click", (event) => open(indexAt(event)));
canvas.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -grid.columns, ArrowDown: grid.columns }[event.key];
  if (event.key === "Enter") open(chosen);
  if (!step || event.altKey || event.metaKey) return;
  event.preventDefault();
  if (chosen < 0) choose(0);
  else if (chosen + step in nodes.names) choose(chosen + step);
});
new ResizeObserver(([{ contentRect }]) => {
  if (!contentRect.width || contentRect.width === widthPx) return;
  widthPx = contentRect.width;
  draw();
}).observe(element.lastChild);
addEventListener("themechange", () => {
  palette = null;
  draw();
});
