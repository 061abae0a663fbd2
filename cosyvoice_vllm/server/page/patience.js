// Tells a busy server from a frozen one while the listener waits for audio.

import { FROZEN, send } from "./requests.js";
import { Problem } from "./view.js";

const QUIET_SECONDS = 3;
const PROBE_SECONDS = 5;
const MAX_SECONDS = 60;

export class Patience {
  #timer;
  #onWaiting;
  #onFrozen;

  /** `onWaiting` gets words for the status, and `onFrozen` a Problem. */
  constructor(onWaiting, onFrozen) {
    this.#onWaiting = onWaiting;
    this.#onFrozen = onFrozen;
  }

  /** Begins to wait again, with `playingSeconds` of audio still to be played. */
  renew(playingSeconds = 0) {
    this.#wait(playingSeconds, performance.now() + 1000 * (playingSeconds + MAX_SECONDS));
  }

  end() {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }

  #wait(seconds, deadline) {
    this.end();
    this.#timer = setTimeout(() => this.#probe(deadline), 1000 * (seconds + QUIET_SECONDS));
  }

  async #probe(deadline) {
    const timer = this.#timer;
    const reply = await send("health", { seconds: PROBE_SECONDS }).catch((problem) => problem);
    if (timer !== this.#timer) return;
    if (reply instanceof Problem) return this.#onFrozen(reply);
    if (performance.now() > deadline) return this.#onFrozen(new Problem(FROZEN));
    const state = reply.status === 503 ? "is not ready yet" : "is busy";
    this.#onWaiting(`The server ${state}. Still waiting for audio…`);
    this.#wait(0, deadline);
  }
}
