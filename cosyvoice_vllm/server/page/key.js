// The API key. Its form appears only when the server asks for one, and the page stores it nowhere.

import { Problem, element } from "./view.js";

let key = "";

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
    throw new Problem("A key has no spaces, and only English letters, digits and signs.");
  }
  key = typed;
}

/** Shows the key's form, and returns the problem to report. */
export function askForKey() {
  showForm(true);
  return new Problem(key ? "That key is not valid." : "This server needs an API key.", "key");
}

export const keyWasAccepted = () => showForm(false);

function showForm(isNeeded) {
  if (element("key-form").hidden !== isNeeded) return;
  element("key-form").hidden = !isNeeded;
  element("speak").disabled = isNeeded;
  element(isNeeded ? "key" : "text").focus();
}
