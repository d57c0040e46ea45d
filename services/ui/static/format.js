// Numbers, amounts and times in words. Times are UTC, as in the commands.

const BYTES = /(memory|storage)$|^hugepages-/;
const BYTE_UNITS = [
  ...[..."EPTGMK"].map((letter, index) => [1024 ** (6 - index), `${letter}i`]),
  ...[..."EPTGMk"].map((letter, index) => [1000 ** (6 - index), letter]),
];
const NUMBER = new Intl.NumberFormat("en-US", { maximumFractionDigits: 3 });
const DURATIONS = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"], [1000, "s"]];

export const number = (value) => NUMBER.format(value);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const isoTime = (ms) => new Date(Math.round(ms)).toISOString();
export const dayAndTime = (ms) => isoTime(ms).replace("T", " ").replace("Z", "");
export const timeOfDay = (ms) => isoTime(ms).slice(11, 23);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Exact, as kubectl has it, unless it starts with ≈. */
export function amount(resource, value) {
  if (resource === "cpu") return value > 0 && value < 1000 ? `${value}m` : number(value / 1000);
  if (!BYTES.test(resource) || value < 1024) return number(value);
  const exact = BYTE_UNITS.find(([size]) => value % size === 0 && value / size < 10_000);
  if (exact) return `${value / exact[0]}${exact[1]}`;
  const [size, unit] = BYTE_UNITS.find(([each]) => value >= each);
  const rounded = +(value / size).toFixed(2);
  return `${rounded * size === value ? "" : "≈"}${rounded}${unit}`;
}

/** Only nothing is 0%, and only all is 100%. */
export function percent(part, whole) {
  const rounded = whole ? Math.round((part / whole) * 100) : 0;
  if (rounded === 0 && part > 0 && whole) return "<1%";
  return rounded === 100 && part !== whole ? (part < whole ? ">99%" : ">100%") : `${rounded}%`;
}

export function duration(ms) {
  const [size, unit] = DURATIONS.find(([each]) => ms >= each) ?? [1, "ms"];
  return `${number(+(ms / size).toFixed(1))} ${unit}`;
}

/** Orders positions such as "412.3". */
export function comparePositions(one, other) {
  const [a, b] = [one, other].map((position) => position.split(".").map(Number));
  return a[0] - b[0] || a[1] - b[1];
}
