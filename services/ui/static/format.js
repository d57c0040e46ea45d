// Numbers, amounts and times in words. Times are UTC, as in the commands.

const BYTES = /^(memory|ephemeral-storage|hugepages-.*)$/;
const NUMBER = new Intl.NumberFormat("en-US", { maximumFractionDigits: 2 });
const DURATIONS = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"], [1000, "s"]];

export const number = (value) => NUMBER.format(value);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const isoTime = (ms) => new Date(Math.round(ms)).toISOString();
export const dayAndTime = (ms) => isoTime(ms).replace("T", " ").replace("Z", "");
export const timeOfDay = (ms) => isoTime(ms).slice(11, 23);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function amount(resource, value) {
  if (resource === "cpu") return number(value / 1000);
  if (!BYTES.test(resource) || value < 1024) return number(value);
  const power = Math.min(Math.floor(Math.log2(value) / 10), 6);
  return `${number(+(value / 1024 ** power).toFixed(1))}${" KMGTPE"[power]}i`;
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
