// Shortens names so that they still differ, whether they do at their start, middle or end.

export function withoutDomains(names) {
  const hosts = names.map((name) => name.replace(/\.[a-z].*/, ""));
  return new Set(hosts).size === names.length ? hosts : names;
}

export function shortNames(names, letters) {
  if (names.every((name) => name.length <= letters)) return names;
  const hosts = withoutDomains(names);
  return hosts.map((name) => (name.length <= letters ? name : telling(name, hosts, letters - 1)));
}

/** The last stretch that no other name has, which ends with a whole word if it can. */
function telling(name, all, letters) {
  const ends = Array.from({ length: name.length - letters + 1 }, (_, index) => name.length - index);
  const own = ends.filter((end) => !all.some((other) => other !== name && other.includes(name.slice(end - letters, end))));
  const end = own.find((each) => !/\w/.test(name[each] ?? "")) ?? own[0];
  if (end === undefined) return byWords(name, all);
  return `${end > letters ? "…" : ""}${name.slice(end - letters, end)}${end < name.length ? "…" : ""}`;
}

/** No one stretch tells it apart, so each word in which names differ gives its last letters. */
function byWords(name, all) {
  const others = all.map((each) => each.split(/[.-]/));
  const parts = name.split(/[.-]/).map((word, index) => {
    const rivals = others.map((words) => words[index] ?? "").filter((each) => each !== word);
    let length = 1;
    while (length < word.length && rivals.some((each) => each.endsWith(word.slice(-length)))) length += 1;
    return rivals.length > 0 && word.slice(-length);
  });
  return parts.filter(Boolean).join("…") || name;
}
