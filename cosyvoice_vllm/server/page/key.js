// The API key. Its form appears only when the server asks for one, and the page stores it nowhere.

import { t } from "./language.js";
import { Problem, element } from "./view.js";

let key = "";

export const hasKey = () => Boolean(key);
export const keyHeaders = () => (key ? { Authorization: `Bearer ${key}` } : {});

/** A WebSocket takes no headers, so the key goes as a subprotocol, in base64url. */
export function keyProtocols() {
  if (!key) return [];
  const encoded = btoa(key).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  return ["cosyvoice", `cosyvoice.key.${encoded}`];
}

export function useTypedKey() {
  const typed = element("key").value.trim();
  if (!/^[!-~]+$/.test(typed)) {
    throw new Problem(t`A key has no spaces, and only English letters, digits and signs.`);
  }
  key = typed;
}

/** Shows the key's form, and returns the problem to report. */
export function askForKey() {
  showForm(true);
  return new Problem(key ? t`That key is not valid.` : t`This server needs an API key.`, "key");
}

export const keyWasAccepted = () => showForm(false);

function showForm(isNeeded) {
  const form = element("key-form");
  if (form.hidden !== isNeeded) return;
  // The server's answer comes at any time, so it never takes the cursor out of another field.
  const focused = document.activeElement;
  const isTyping = focused.matches("textarea, input") && !form.contains(focused);
  form.hidden = !isNeeded;
  element("speak").disabled = isNeeded;
  if (!isTyping) element(isNeeded ? "key" : "text").focus();
}
