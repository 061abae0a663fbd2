// HTTP requests to the server. None waits for ever.

import { askForKey, keyHeaders } from "./key.js";
import { t } from "./language.js";
import { BUSY, problemOf } from "./messages.js";
import { Problem } from "./view.js";

export const UNREACHABLE = t`The server cannot be reached. Check that it is running, and try again.`;
export const FROZEN = t`The server is not answering. Try again in a moment.`;
export const LOADING = t`The model is still loading. That can take a few minutes.`;
export const TOO_LARGE = t`The text or the clip is too large to send.`;

const PROBE_SECONDS = 5;
const BY_STATUS = { 413: TOO_LARGE, 429: BUSY }; // also from a proxy, whose body is not ours

/** Resolves to the reply's status, and its JSON if it has any. */
async function send(path, { seconds = 10, ...options } = {}) {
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

export async function askHealth() {
  const { status, body } = await send("health", { seconds: PROBE_SECONDS });
  return { isReady: status !== 503, isLoading: /still loading/.test(body?.error?.message) };
}

/** Resolves to the JSON of a reply that is no error. */
export async function request(path, options) {
  const { status, body } = await send(path, options).catch(async (problem) => {
    // Requests wait for the model, and so look unanswered while it loads.
    const isLoading = problem.message === FROZEN && (await askHealth()).isLoading;
    throw isLoading ? new Problem(LOADING) : problem;
  });
  if (status === 200 && body) return body;
  if (status === 401) throw askForKey();
  if (status in BY_STATUS) throw new Problem(BY_STATUS[status]);
  throw body?.error?.message ? problemOf(body.error) : new Problem(UNREACHABLE);
}
