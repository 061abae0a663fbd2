// Records a clip from the microphone.

import { t } from "./language.js";

export const MAX_SECONDS = 14; // the server warns of a clip with more than 15 s of speech

const REASONS = {
  NotAllowedError: t`The browser may not use the microphone. Allow it, or upload a clip.`,
  NotFoundError: t`No microphone was found. Connect one, or upload a clip.`,
};

/** Resolves, once recording has begun, to `stop` and a promise of the clip. */
export async function record() {
  if (!navigator.mediaDevices) {
    throw new Error(t`Browsers record only on localhost or over HTTPS. Upload a clip instead.`);
  }
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true }).catch((error) => {
    throw new Error(REASONS[error.name] ?? t`The microphone cannot be used: ${error.message}`);
  });
  const recorder = new MediaRecorder(stream);
  const parts = [];
  const timer = setTimeout(() => recorder.stop(), 1000 * MAX_SECONDS);
  const clip = new Promise((resolve) => {
    recorder.ondataavailable = ({ data }) => parts.push(data);
    recorder.onstop = () => {
      clearTimeout(timer);
      for (const track of stream.getTracks()) track.stop();
      resolve(new Blob(parts, { type: parts[0]?.type }));
    };
  });
  recorder.start();
  return { stop: () => recorder.stop(), clip };
}
