// The conversation WebSocket, opened when it is first needed and again after it has closed.

import { keyProtocols } from "./key.js";
import { t } from "./language.js";
import { problemOf } from "./messages.js";
import { TOO_LARGE, request } from "./requests.js";
import { Problem } from "./view.js";

const MESSAGE_TOO_BIG = 1009;
const LOST = t`The connection to the server was lost. Try again.`;
const BLOCKED = t`The server is running, but no WebSocket gets through to it. Check any proxy.`;

export class Connection {
  #socket;
  #unsent = [];
  #onEvent;
  #onClose;

  /** `onClose` gets the reason as a Problem. */
  constructor(onEvent, onClose) {
    this.#onEvent = onEvent;
    this.#onClose = onClose;
  }

  send(message) {
    this.#socket ??= this.#open();
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(message));
    else this.#unsent.push(message);
  }

  /** Hangs up, without a call of `onClose`. */
  close() {
    if (this.#socket) this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket?.close();
    this.#socket = undefined;
    this.#unsent = [];
  }

  #open() {
    const url = new URL("v1/audio/conversation", document.baseURI);
    const socket = new WebSocket(url.href.replace(/^http/, "ws"), keyProtocols());
    let reason;
    socket.onopen = () => {
      reason = new Problem(LOST);
      for (const message of this.#unsent.splice(0)) this.send(message);
    };
    socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      if (event.type === "error") reason = problemOf(event.error);
      else this.#onEvent(event);
    };
    socket.onclose = async ({ code }) => {
      this.close();
      if (code === MESSAGE_TOO_BIG) reason = new Problem(TOO_LARGE);
      reason ??= await whyRefused();
      if (!this.#socket) this.#onClose(reason);
    };
    return socket;
  }
}

/** A browser does not say why a WebSocket failed to open, but it shows the reply to a request. */
function whyRefused() {
  return request("v1/models").then(
    () => new Problem(BLOCKED),
    (problem) => problem,
  );
}
