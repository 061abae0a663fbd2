// Voices from a recording or a file: checked when chosen, and kept in the tab until saved.

import { hasKey } from "./key.js";
import { t } from "./language.js";
import { NO_STORE, notesOf } from "./messages.js";
import { MAX_SECONDS, record } from "./recorder.js";
import { request } from "./requests.js";
import { Problem, element, reporting, show } from "./view.js";
import { VOICES, canStore, choose, entryOf, listVoices } from "./voices.js";

const MAX_CLIP_MB = 40; // its base64 must fit in one message
const UPLOAD_SECONDS = 120;
const UNSAVED = t`Unless you save it, this voice is gone when you reload or close the page.`;
const INVITATION = t`Say a sentence or two, in 3 to 10 seconds. It stops after ${MAX_SECONDS}.`;

const menu = element("voice");
const clips = new Map(); // by their entry in the menu
const chosenClip = () => clips.get(menu.selectedOptions[0]);
let recording;

/** The request options that stand for the chosen voice. */
export function voiceOptions() {
  const clip = chosenClip();
  if (clip) return { reference_audio: clip.base64, reference_text: clip.transcript };
  return { voice: menu.value || null };
}

async function upload(path, note, fields) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  show("voice-note", note);
  element("save").disabled = true;
  try {
    return await request(path, { method: "POST", body, seconds: UPLOAD_SECONDS });
  } finally {
    show("voice-note", "");
    element("save").disabled = false;
  }
}

async function addClip(label, name, blob) {
  if (blob.size > MAX_CLIP_MB * 1e6) {
    throw new Problem(t`That file is over ${MAX_CLIP_MB} MB. Use a clip of at most 30 seconds.`);
  }
  // A copy, since the file may be changed or moved before the voice is saved.
  const bytes = await blob.arrayBuffer().catch(() => {
    throw new Problem(t`That file cannot be read.`);
  });
  const audio = new Blob([bytes], { type: blob.type });
  let notes;
  let obstacle; // to the check. A recording cannot be made again, so only a bad one is dropped
  try {
    const checked = await upload(`${VOICES}/check`, t`Checking the clip…`, { audio_sample: audio });
    notes = notesOf(checked.warnings).join(" ");
  } catch (problem) {
    if (problem.place === "voice") throw problem;
    notes = t`The clip is kept, and will be checked when you use it.`;
    obstacle = problem;
  }
  const base64 = await new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",").at(-1));
    reader.readAsDataURL(audio);
  });
  const entry = new Option(label, "");
  entry.dataset.source = "clip";
  clips.set(entry, { audio, base64, name, transcript: "", url: URL.createObjectURL(audio) });
  menu.add(entry);
  choose(entry);
  show("voice-note", notes);
  if (obstacle) throw obstacle;
}

function showClip() {
  const clip = chosenClip();
  const preview = element("preview");
  element("clip").hidden = element("discard").hidden = !clip;
  if (clip?.url !== preview.src) preview.pause();
  if (!clip) return;
  if (clip.url !== preview.src) preview.src = clip.url;
  element("transcript").value = clip.transcript;
  element("name").value = clip.name;
  element("saving").hidden = !canStore;
  const why = hasKey() ? t`This server does not keep voices for this key.` : NO_STORE;
  const lost = t`${why} This one is gone when you reload or close the page.`;
  show("store-hint", canStore ? UNSAVED : lost);
}

function discard(entry) {
  URL.revokeObjectURL(clips.get(entry)?.url);
  clips.delete(entry);
  entry.remove();
  choose();
  menu.focus();
  show("voice-note", "");
}

async function save() {
  const entry = menu.selectedOptions[0];
  const { audio, name, transcript } = clips.get(entry);
  // A browser cannot put a name of dots alone in the address that removes the voice.
  if (/^[\s.]*$/.test(name)) throw new Problem(t`Give the voice a name first.`);
  const fields = { name: name.trim(), audio_sample: audio, ref_text: transcript };
  const saved = await upload(VOICES, t`Saving the voice…`, fields);
  await listVoices();
  discard(entry);
  choose(entryOf(saved.name));
  show("voice-note", t`Saved “${saved.name}” on the server.`);
}

function showRecording(isOn) {
  element("record").classList.toggle("recording", isOn);
  show("record", isOn ? t`Stop recording` : t`Record a voice`);
  show("voice-note", isOn ? INVITATION : "");
}

async function toggleRecording() {
  if (recording) return (await recording).stop();
  let audio;
  try {
    recording = record();
    const { clip } = await recording;
    showRecording(true);
    audio = await clip;
  } finally {
    recording = undefined;
    showRecording(false);
  }
  await addClip(t`Recording at ${new Date().toLocaleTimeString()}`, "", audio);
}

menu.addEventListener("change", showClip);
for (const id of ["transcript", "name"]) {
  element(id).oninput = ({ target }) => (chosenClip()[id] = target.value);
}
element("record").onclick = reporting("voice", toggleRecording);
element("upload").onclick = () => element("file").click();
element("file").onchange = reporting("voice", async ({ target }) => {
  const [file] = target.files;
  target.value = ""; // so that the same file can be chosen again
  if (file) await addClip(file.name, file.name.replace(/\.\w+$/, ""), file);
});
element("discard").onclick = reporting("voice", () => discard(menu.selectedOptions[0]));
element("save-form").onsubmit = reporting("name", save);
