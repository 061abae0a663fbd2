// Marks the word being spoken, on an unseen copy of the text that lies behind the text box.

export class Marker {
  #box;
  #copy;
  #characters = []; // the server counts code points
  #words = [];
  #numBegun = 0;

  constructor(box, copy) {
    this.#box = box;
    this.#copy = copy;
    box.addEventListener("scroll", () => (copy.scrollTop = box.scrollTop));
    box.addEventListener("input", () => this.clear()); // the words' places no longer hold
  }

  begin(text) {
    this.clear();
    this.#characters = [...text];
  }

  clear() {
    this.#characters = [];
    this.#words = [];
    this.#numBegun = 0;
    this.#copy.replaceChildren();
  }

  add(words) {
    if (this.#characters.length) this.#words.push(...words);
  }

  /** `position` is how many samples have been played. */
  move(position) {
    const numBefore = this.#numBegun;
    while (this.#words[this.#numBegun]?.sample_start < position) this.#numBegun += 1;
    if (this.#numBegun === numBefore) return;
    const { text_start: start, text_end: end } = this.#words[this.#numBegun - 1];
    const text = (...span) => this.#characters.slice(...span).join("");
    const wasInView = this.#isInView(this.#copy.querySelector("mark"));
    const mark = Object.assign(document.createElement("mark"), { textContent: text(start, end) });
    this.#copy.replaceChildren(text(0, start), mark, `${text(end)}\n`);
    // A reader who has scrolled away is left there.
    if (wasInView && !this.#isInView(mark)) {
      this.#box.scrollTop = mark.offsetTop - mark.offsetHeight;
    }
    this.#copy.scrollTop = this.#box.scrollTop;
  }

  #isInView(mark) {
    if (!mark) return true;
    const top = mark.offsetTop - this.#box.scrollTop;
    return top >= 0 && top + mark.offsetHeight <= this.#box.clientHeight;
  }
}
