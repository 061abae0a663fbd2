// The server's errors and warnings, which are written for programmers, in the reader's words.

import { Problem } from "./view.js";

export const NO_STORE = "This server does not keep voices, because it runs without --voice-dir.";
export const BUSY = "The server is busy with other listeners. Try again in a moment.";

const BY_CODE = {
  overloaded: [BUSY],
  unavailable: ["The server is not ready to speak. Try again in a moment."],
  engine_error: ["Something went wrong on the server. Try again; its log has the cause."],
  deadline_exceeded: ["The connection to the server was too slow. Try again."],
  permission_denied: [
    "The server does not accept this page at this address. Its owner can allow it with " +
      "--allow-origin, or set an API key.",
  ],
  voice_not_found: ["That voice is no longer on the server. Choose another.", "voice"],
  voice_exists: ["There is already a voice with that name. Choose another name.", "name"],
};
// A message is the server's own where none is given here.
const BY_WORDS = [
  [/needs --voice-dir/, "voice", NO_STORE],
  [/transcript is too long/, "transcript", "The clip is too short for these words. Check them."],
  [/transcript is too short/, "transcript", "The clip says more than this. Type all of its words."],
  [/transcript/, "transcript", "Type the words that the clip says, or leave this empty."],
  [/clip is silent/, "voice", "The clip is silent. Check the microphone, or choose another clip."],
  [/NaN/, "voice", "The clip is damaged. Choose another."],
  [/^the clip/i, "voice"],
  [/voice('s)? name/i, "name"],
  [/instruction (is|has) (longer|too long)/, "instruction", "Describe how to say it in fewer words."],
  [/^(the )?instruction/i, "instruction"],
  [/^(the )?text/i, "editor"],
];
const WARNINGS = [
  [/no transcript|stored voice has the same name/, ""], // the voice speaks all the same
  [/narrow-band/, "The clip has the quality of a phone call, so the voice may sound muffled."],
  [/full scale/, "The clip was too loud, and was turned down."],
  [/are not audio/, "A damaged part of the clip was left out."],
];

const asSentence = (text) => text.replace(/^./, (c) => c.toUpperCase()).replace(/[^.!?]$/, "$&.");

export function problemOf({ code, message }) {
  if (Object.hasOwn(BY_CODE, code)) return new Problem(...BY_CODE[code]);
  const [, place, words] = BY_WORDS.find(([pattern]) => pattern.test(message)) ?? [];
  return new Problem(words ?? asSentence(message), place);
}

export function notesOf(warnings) {
  const reworded = (text) => WARNINGS.find(([pattern]) => pattern.test(text))?.[1];
  return warnings.map((text) => reworded(text) ?? asSentence(text)).filter(Boolean);
}
