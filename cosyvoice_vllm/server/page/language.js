// The page's language: Chinese in a Chinese browser, and English in any other.

import { CHINESE } from "./chinese.js";

export const isChinese = /^zh\b/i.test(navigator.language);

const translated = (english) => (isChinese && CHINESE[english]) || english;

/** A template tag that translates its text. The values are put in as they are. */
export function t(parts, ...values) {
  return translated(parts.join("{}")).replaceAll("{}", () => values.shift());
}

// The words that index.html holds.
if (isChinese) {
  document.documentElement.lang = "zh-Hans";
  for (const node of document.body.querySelectorAll("*")) {
    if (!node.childElementCount && Object.hasOwn(CHINESE, node.textContent.trim())) {
      node.textContent = translated(node.textContent.trim());
    }
    for (const name of ["placeholder", "aria-label"]) {
      if (node.hasAttribute(name)) node.setAttribute(name, translated(node.getAttribute(name)));
    }
  }
}
