// HTTP requests to the server. None waits for ever.

import { askForKey, keyHeaders } from "./key.js";
import { BUSY, problemOf } from "./messages.js";
import { Problem } from "./view.js";

export const UNREACHABLE = "The server cannot be reached. Check that it is running, and try again.";
export const FROZEN = "The server is not answering. Try again in a moment.";
export const TOO_LARGE = "The text or the clip is too large to send.";

const BY_STATUS = { 413: TOO_LARGE, 429: BUSY }; // also from a proxy, whose body is not ours

/** Resolves to the reply's status, and its JSON if it has any. */
export async function send(path, { seconds = 10, ...options } = {}) {
  const abort = new AbortController();
  const timer = setTimeout(() => abort.abort(), 1000 * seconds);
  try {
    const reply = await fetch(path, { ...options, headers: keyHeaders(), signal: abort.signal });
    const isJson = reply.headers.get("Content-Type")?.includes("json");
    return { status: reply.status, body: isJson ? await reply.json() : undefined };
  } catch {
    throw new Problem(abort.signal.aborted ? FROZEN : UNREACHABLE);
  } finally {
    clearTimeout(timer);
  }
}

/** Resolves to the JSON of a reply that is no error. */
export async function request(path, options) {
  const { status, body } = await send(path, options);
  if (status === 200 && body) return body;
  if (status === 401) throw askForKey();
  if (status in BY_STATUS) throw new Problem(BY_STATUS[status]);
  throw body?.error?.message ? problemOf(body.error) : new Problem(UNREACHABLE);
}
