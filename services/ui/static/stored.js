// What the browser remembers. It may refuse to, and then a value lasts as long as the page.

const kept = new Map();

export function recall(key) {
  try {
    return kept.get(key) ?? sessionStorage.getItem(key) ?? localStorage.getItem(key);
  } catch {
    return null;
  }
}

export function remember(key, value, { lasting }) {
  kept.set(key, value);
  try {
    (lasting ? sessionStorage : localStorage).removeItem(key);
    (lasting ? localStorage : sessionStorage).setItem(key, value);
  } catch {
    // The map has it.
  }
}

export function forget(key) {
  kept.delete(key);
  try {
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(key);
  } catch {
    // Then only the map had it.
  }
}
