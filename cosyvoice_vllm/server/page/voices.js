// The menu of voices: the server's, kept current, and then this tab's unsaved clips.

import { keyWasAccepted, useTypedKey } from "./key.js";
import { t } from "./language.js";
import { LOADING, askHealth, request } from "./requests.js";
import { Problem, element, report, reporting, show } from "./view.js";

export const VOICES = "v1/audio/voices";
const REFRESH_SECONDS = 15;
const LOADING_SECONDS = 2;

const menu = element("voice");
let listed; // the menu's entries from the server, as JSON
let loadingTimer;
let numListings = 0;
let failure; // of the last listing that was reported
export let canStore = false;

export function choose(entry) {
  if (entry) entry.selected = true;
  menu.dispatchEvent(new Event("change"));
}

export const entryOf = (name) => [...menu.options].find(({ value }) => value === name);

export async function listVoices() {
  const number = ++numListings;
  const { data, can_store } = await request(VOICES);
  if (number !== numListings) return;
  keyWasAccepted();
  if (element("error").textContent === failure?.message) show("error", "");
  const voices = data.map(({ name, source }) => ({ name, source }));
  const listing = JSON.stringify([voices, can_store]);
  if (listing === listed) return; // an open menu stays as it is
  listed = listing;
  canStore = Boolean(can_store);
  fillMenu(voices);
}

function fillMenu(voices) {
  const chosen = menu.selectedOptions[0];
  const entries = voices.map(({ name, source }) => {
    const entry = new Option(name, name);
    entry.dataset.source = source;
    return entry;
  });
  menu.replaceChildren(...entries, ...menu.querySelectorAll("[data-source=clip]"));
  const kept = chosen?.isConnected ? chosen : entryOf(chosen?.value);
  choose(kept ?? entries[0]);
  if (chosen?.value && !kept) {
    report(new Problem(t`The voice “${chosen.value}” is no longer on the server.`), "voice");
  }
}

/** Nobody asked for this listing, so only the first one's failure is worth a message. */
export async function refresh() {
  try {
    if (!listed && (await askHealth()).isLoading) return waitForModel();
    if (element("voice-note").textContent === LOADING) show("voice-note", "");
    await listVoices();
  } catch (problem) {
    if (listed || failure) return;
    failure = problem;
    menu.options[0].text = t`The default voice`;
    if (problem.place !== "key") report(problem, "voice");
  }
}

function waitForModel() {
  if (!element("voice-note").textContent) show("voice-note", LOADING);
  clearTimeout(loadingTimer);
  loadingTimer = setTimeout(refresh, 1000 * LOADING_SECONDS);
}

async function remove() {
  const name = menu.value;
  if (!confirm(t`Remove the voice “${name}” from the server, for everyone who uses it?`)) return;
  await request(`${VOICES}/${encodeURIComponent(name)}`, { method: "DELETE" });
  entryOf(name)?.remove();
  choose();
  menu.focus();
  show("voice-note", t`Removed “${name}”.`);
  await refresh();
}

menu.addEventListener("change", () => {
  element("remove").hidden = !canStore || menu.selectedOptions[0]?.dataset.source !== "store";
});
menu.oninput = () => show("voice-note", ""); // the user's own choice, and not a new listing
element("remove").onclick = reporting("voice", remove);
element("key-form").onsubmit = reporting("key", () => {
  useTypedKey();
  return listVoices();
});
menu.onfocus = window.onfocus = refresh;
setInterval(() => document.hidden || refresh(), 1000 * REFRESH_SECONDS);
refresh();
