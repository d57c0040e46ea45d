// Asks the server. Nothing here throws: a failure is a reply with a status and an `error`.

import { recall } from "./stored.js";

export const TOKEN = "wakeline.token";
export const INDEXING = 202;
export const NEEDS_TOKEN = 401;
const UNREACHABLE = { status: 0, body: { error: "The Wakeline server does not answer." } };

/** Whether the same question may well succeed later. */
export const isPassing = ({ status }) => [0, INDEXING, 502, 503, 504].includes(status);

export async function ask(question, parameters) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  const token = recall(TOKEN);
  try {
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const response = await fetch(`api/${question}?${query}`, { headers });
    const error = `The server answered with status ${response.status}.`;
    const body = await response.json().catch(() => null);
    if (body) return { status: response.status, body };
    return response.ok ? UNREACHABLE : { status: response.status, body: { error } };
  } catch {
    return UNREACHABLE;
  }
}

/** Runs one at a time. Any number of calls meanwhile become one more run, so scrubbing never queues. */
export function coalesced(work) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      running = false;
    }
  };
}
