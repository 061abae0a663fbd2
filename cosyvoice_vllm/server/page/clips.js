// Voices from a recording or a file: checked when chosen, and kept in the tab until saved.

import { NO_STORE, notesOf } from "./messages.js";
import { MAX_SECONDS, record } from "./recorder.js";
import { request } from "./requests.js";
import { Problem, element, reporting, show } from "./view.js";
import { VOICES, canStore, choose, entryOf, listVoices } from "./voices.js";

const MAX_CLIP_MB = 40; // its base64 must fit in one message
const UPLOAD_SECONDS = 120;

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
    throw new Problem(`That file is over ${MAX_CLIP_MB} MB. Use a clip of at most 30 seconds.`);
  }
  // A copy, since the file may be changed or moved before the voice is saved.
  const bytes = await blob.arrayBuffer().catch(() => {
    throw new Problem("That file cannot be read.");
  });
  const audio = new Blob([bytes], { type: blob.type });
  const { warnings } = await upload(`${VOICES}/check`, "Checking the clip…", {
    audio_sample: audio,
  });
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
  show("voice-note", notesOf(warnings).join(" "));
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
  const fate = canStore ? "Unless you save it, this voice" : `${NO_STORE} This one`;
  show("store-hint", `${fate} is gone when you reload or close the page.`);
}

function discard(entry) {
  URL.revokeObjectURL(clips.get(entry)?.url);
  clips.delete(entry);
  entry.remove();
  choose();
  menu.focus();
}

async function save() {
  const entry = menu.selectedOptions[0];
  const { audio, name, transcript } = clips.get(entry);
  // A browser cannot put a name of dots alone in the address that removes the voice.
  if (/^[\s.]*$/.test(name)) throw new Problem("Give the voice a name first.");
  const fields = { name: name.trim(), audio_sample: audio, ref_text: transcript };
  const saved = await upload(VOICES, "Saving the voice…", fields);
  await listVoices();
  discard(entry);
  choose(entryOf(saved.name));
  show("voice-note", `Saved “${saved.name}” on the server.`);
}

function showRecording(isOn) {
  element("record").classList.toggle("recording", isOn);
  show("record", isOn ? "Stop recording" : "Record a voice");
  show("voice-note", isOn ? `Say a sentence or two, for up to ${MAX_SECONDS} seconds.` : "");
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
  await addClip(`Recording at ${new Date().toLocaleTimeString()}`, "", audio);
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
