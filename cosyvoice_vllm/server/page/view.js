// The page's elements. Whatever comes from a user or the server is only ever set as text.

const DOUBLE_TAP_MS = 500;
const DOUBLE_TAP_PIXELS = 24;

export const element = (id) => document.getElementById(id);

export function show(id, text) {
  element(id).textContent = text;
}

/** A failure in the reader's words. `place` is the id of its cause, if that is known. */
export class Problem extends Error {
  constructor(message, place) {
    super(message);
    this.place = place;
  }
}

/** Shows the page's one alert under the error's cause, or else under `place`, and in view. */
export function report(error, place) {
  const cause = element(error.place ?? place);
  const anchor = cause.closest("[hidden]") ? element(place) : cause;
  (anchor.closest(".row") ?? anchor).after(element("error"));
  show("error", error.message);
  element("error").scrollIntoView({ block: "nearest" });
}

/** A handler whose failure is reported. */
export function reporting(place, action) {
  return async (event) => {
    if (event?.type === "submit") event.preventDefault();
    show("error", "");
    try {
      await action(event);
    } catch (error) {
      report(error, place);
    }
  };
}

// The first tap of a double tap can move or rename a button. The second must not press that one.
let lastTap = {};
function ignoreSecondTap(event) {
  const { detail, timeStamp, clientX: x, clientY: y } = event;
  const button = event.target.closest("button:not(.recording, #stop)");
  const label = event.target.closest("button")?.textContent;
  const isSoon = timeStamp - lastTap.timeStamp < DOUBLE_TAP_MS;
  const isNear = Math.hypot(x - lastTap.x, y - lastTap.y) < DOUBLE_TAP_PIXELS;
  if (button && detail && isSoon && isNear && label !== lastTap.label) {
    event.preventDefault();
    event.stopPropagation();
  } else {
    lastTap = { timeStamp, x, y, label };
  }
}
document.addEventListener("click", ignoreSecondTap, { capture: true });
