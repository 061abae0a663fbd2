// Speaks the form's text, one utterance at a time.

import { SAMPLE_RATE, fromBase64, toWav } from "./audio.js";
import { voiceOptions } from "./clips.js";
import { Connection } from "./connection.js";
import { deliveryOptions } from "./delivery.js";
import { t } from "./language.js";
import { Marker } from "./marker.js";
import { notesOf, problemOf } from "./messages.js";
import { Patience } from "./patience.js";
import { Player } from "./player.js";
import { Problem, element, report, reporting, show } from "./view.js";
import { refresh } from "./voices.js";
import { Waveform } from "./waveform.js";

const CUT_SHORT = t`A sentence was cut short, so words may be missing.`;
const NO_WORDS = t`There are no words to speak in this text.`;
const TAIL_SECONDS = 1;

const preview = element("preview");
const waveform = new Waveform(element("waveform"));
const marker = new Marker(element("text"), element("marked"));
const connection = new Connection(receive, fail);
const patience = new Patience((words) => show("status", words), giveUp);
let numUtterances = 0;
let chunks = []; // of the latest utterance
let fileName;
let current; // the utterance that is being received or played

const secondsOf = (numSamples) => t`${(numSamples / SAMPLE_RATE).toFixed(1)} s`;

function speak() {
  if (element("speak").disabled) return element("key").focus();
  const text = element("text").value.toWellFormed?.() ?? element("text").value;
  if (!text.trim()) throw new Problem(t`Type some text first.`, "editor");
  const options = {
    ...voiceOptions(),
    ...deliveryOptions(),
    encoding: "pcm_s16",
    sample_rate: SAMPLE_RATE,
    word_times: true,
  };
  stop();
  const utterance_id = String(++numUtterances);
  current = { utterance_id, player: new Player(), sentAt: performance.now(), numSamples: 0 };
  connection.send({ type: "open", utterance_id, options });
  connection.send({ type: "text", utterance_id, text });
  connection.send({ type: "end", utterance_id });
  patience.renew();

  chunks = [];
  waveform.clear();
  marker.begin(text);
  for (const id of ["first-audio", "length", "gaps"]) show(id, "–");
  show("seed-used", options.seed);
  show("status", t`Waiting for audio…`);
  offerDownload(t`Download`);
  offerStop();
  follow(current);
}

function receive(event) {
  if (event.utterance_id !== current?.utterance_id) return;
  if (event.type === "audio") play(event);
  else if (event.type === "word_times") marker.add(event.words);
  else if (event.type === "finished") complete(event);
  else if (event.type === "failed") {
    fail(problemOf(event.error));
    if (event.error.code === "voice_not_found") refresh();
  }
}

function play({ data, sample_end }) {
  if (!chunks.length) show("first-audio", t`${Math.round(performance.now() - current.sentAt)} ms`);
  if (element("status").textContent !== t`Speaking…`) show("status", t`Speaking…`);
  const samples = fromBase64(data);
  current.player.add(samples);
  current.numSamples = sample_end;
  patience.renew((sample_end - current.player.position) / SAMPLE_RATE);
  chunks.push(samples);
  waveform.add(samples);
  show("length", secondsOf(sample_end));
  show("gaps", current.player.numGaps);
}

function complete({ reason, warnings }) {
  if (!current.numSamples) return fail(new Problem(NO_WORDS, "editor"));
  patience.end();
  const notes = [...notesOf(warnings), ...(reason === "stop" ? [] : [CUT_SHORT])];
  current.closingWords = [t`Done.`, ...notes].join(" ");
  offerDownload(t`Download`, "speech.wav");
}

function follow(utterance) {
  if (utterance !== current) return;
  const { position } = current.player;
  waveform.draw(position);
  marker.move(position);
  if (current.closingWords && position >= current.numSamples) {
    finish(current.closingWords, TAIL_SECONDS);
  } else {
    requestAnimationFrame(() => follow(utterance));
  }
}

function stop() {
  preview.pause();
  if (!current) return;
  const { utterance_id, closingWords } = current;
  if (!closingWords) connection.send({ type: "cancel", utterance_id });
  finish(t`Stopped.`);
}

function fail(problem) {
  if (!current || current.closingWords) return; // all of its audio is here already
  finish("");
  report(problem, "speak");
}

function giveUp(problem) {
  connection.close();
  fail(problem);
}

function finish(words, tailSeconds) {
  const { player, closingWords, numSamples } = current;
  current = undefined;
  player.close(tailSeconds);
  patience.end();
  marker.clear();
  show("status", words);
  offerStop();
  if (numSamples && !closingWords) {
    offerDownload(t`Download the first ${secondsOf(numSamples)}`, "speech-partial.wav");
  }
}

function offerStop() {
  const isSilent = !current && preview.paused;
  if (isSilent && document.activeElement === element("stop")) element("speak").focus();
  element("stop").disabled = isSilent;
}

/** Without a name, there is nothing to download yet. */
function offerDownload(label, name) {
  fileName = name;
  show("download", label);
  element("download").disabled = !name;
}

function download() {
  const href = URL.createObjectURL(toWav(chunks));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

element("form").onsubmit = reporting("speak", speak);
element("stop").onclick = stop;
element("download").onclick = download;
preview.onplay = preview.onpause = preview.onemptied = offerStop;
document.onkeydown = (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") stop();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    element("form").requestSubmit();
  }
};
