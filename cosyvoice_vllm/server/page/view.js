// The page's elements. Whatever comes from a user or the server is only ever set as text.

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
