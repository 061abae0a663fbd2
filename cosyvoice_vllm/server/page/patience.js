// Tells a busy server from a frozen one while the listener waits for audio.

import { t } from "./language.js";
import { NOT_READY } from "./messages.js";
import { FROZEN, LOADING, askHealth } from "./requests.js";
import { Problem } from "./view.js";

const QUIET_SECONDS = 3;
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
    const health = await askHealth().catch((problem) => problem);
    if (timer !== this.#timer) return;
    if (health instanceof Problem) return this.#onFrozen(health);
    if (health.isLoading) {
      this.#onWaiting(LOADING);
      return this.renew();
    }
    if (performance.now() > deadline) {
      return this.#onFrozen(new Problem(health.isReady ? FROZEN : NOT_READY));
    }
    this.#onWaiting(t`The server is busy. Still waiting for audio…`);
    this.#wait(0, deadline);
  }
}
