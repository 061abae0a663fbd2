// The server's errors and warnings, which are written for programmers, in the reader's words.

import { t } from "./language.js";
import { Problem } from "./view.js";

export const NO_STORE = t`This server does not keep voices, because it runs without --voice-dir.`;
export const BUSY = t`The server is busy with other listeners. Try again in a moment.`;
export const NOT_READY = t`The server is not ready to speak. Try again in a moment.`;
const NOT_ALLOWED = t`This key may not save or remove that voice. Ask the server's owner.`;
const WRONG_ADDRESS = t`The server refuses this page's address. It needs --allow-origin or a key.`;

const BY_CODE = {
  overloaded: [BUSY],
  unavailable: [NOT_READY],
  engine_error: [t`Something went wrong on the server. Try again; its log has the cause.`],
  deadline_exceeded: [t`The connection to the server was too slow. Try again.`],
  permission_denied: [NOT_ALLOWED],
  voice_not_found: [t`That voice is no longer on the server. Choose another.`, "voice"],
  voice_exists: [t`There is already a voice with that name. Choose another name.`, "name"],
};
// A message is the server's own where none is given here.
const BY_WORDS = [
  [/needs --voice-dir/, "voice", NO_STORE],
  [/transcript is too long/, "transcript", t`The clip is too short for these words. Check them.`],
  [/transcript is too short/, "transcript", t`The clip says more than this. Type all of its words.`],
  [/transcript/, "transcript", t`Type the words that the clip says, or leave this empty.`],
  [/clip is silent/, "voice", t`The clip is silent. Check the microphone, or choose another clip.`],
  [/NaN|clip is (damaged|truncated)/, "voice", t`The clip is damaged. Choose another.`],
  [/clip is empty/, "voice", t`The clip is empty.`],
  [/clip is not a readable/, "voice", t`The clip is not a readable WAV, MP3 or other audio file.`],
  [/the clip lasts/, "voice", t`The clip is too short: the minimum is 0.5 s.`],
  [/clip is longer/, "voice", t`The clip is too long. Cut it to at most 30 seconds.`],
  [/^the clip/i, "voice"],
  [/voice('s)? name/i, "name"],
  [/instruction (is|has) (longer|too long)/, "instruction",
    t`Describe how to say it in fewer words.`],
  [/^(the )?instruction/i, "instruction"],
  [/characters are waiting/, "editor", t`The text is too long. Speak it in parts.`],
  [/^(the )?text/i, "editor"],
];
const WARNINGS = [
  [/no transcript|stored voice has the same name/, ""], // the voice speaks all the same
  [/narrow-band/, t`The clip has the quality of a phone call, so the voice may sound muffled.`],
  [/clip is long/, t`The clip is long, so words may be skipped. One of 3 to 10 s works best.`],
  [/full scale/, t`The clip was too loud, and was turned down.`],
  [/are not audio/, t`A damaged part of the clip was left out.`],
];

const asSentence = (text) => text.replace(/^./, (c) => c.toUpperCase()).replace(/[^.!?]$/, "$&.");

export function problemOf({ code, message }) {
  if (/--allow-origin/.test(message)) return new Problem(WRONG_ADDRESS);
  if (Object.hasOwn(BY_CODE, code)) return new Problem(...BY_CODE[code]);
  const [, place, words] = BY_WORDS.find(([pattern]) => pattern.test(message)) ?? [];
  return new Problem(words ?? asSentence(message), place);
}

export function notesOf(warnings) {
  const reworded = (text) => WARNINGS.find(([pattern]) => pattern.test(text))?.[1];
  return warnings.map((text) => reworded(text) ?? asSentence(text)).filter(Boolean);
}
