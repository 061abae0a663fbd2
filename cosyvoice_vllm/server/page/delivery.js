// How the text is said: an instruction that is typed or picked, the speed and the seed.

import { isChinese, t } from "./language.js";
import { Problem, element } from "./view.js";

// CosyVoice lists these instructions in cosyvoice/utils/common.py, in exactly these words.
const DIALECTS = {
  广东: "Cantonese", 东北: "Dongbei", 甘肃: "Gansu", 贵州: "Guizhou", 河南: "Henan", 湖北: "Hubei",
  湖南: "Hunan", 江西: "Jiangxi", 闽南: "Minnan", 宁夏: "Ningxia", 陕西: "Shaanxi", 山东: "Shandong",
  上海: "Shanghai", 山西: "Shanxi", 四川: "Sichuan", 天津: "Tianjin", 云南: "Yunnan",
};
const GROUPS = {
  [t`Emotion`]: [
    [t`Happy`, "请非常开心地说一句话。"],
    [t`Sad`, "请非常伤心地说一句话。"],
    [t`Angry`, "请非常生气地说一句话。"],
  ],
  [t`Manner`]: [
    [t`Fast`, "请用尽可能快地语速说一句话。"],
    [t`Slow`, "请用尽可能慢地语速说一句话。"],
    [t`Loud`, "Please say a sentence as loudly as possible."],
    [t`Soft`, "Please say a sentence in a very soft voice."],
    [t`Like a robot`, "你可以尝试用机器人的方式解答吗？"],
  ],
  [t`Dialect, for Chinese text`]: Object.entries(DIALECTS).map(([place, english]) => [
    isChinese ? `${place}话` : english,
    `请用${place}话表达。`,
  ]),
};

const menu = element("style");
const instruction = element("instruction");

/** The request options that the fields stand for. */
export function deliveryOptions() {
  const seed = element("seed").value.normalize("NFKC").trim(); // Chinese keyboards type wide digits
  if (!/^\d{0,15}$/.test(seed)) {
    throw new Problem(t`A seed is a whole number of up to 15 digits.`, "seed");
  }
  return {
    instruction: instruction.value.trim(),
    speed: Number(element("speed").value),
    seed: seed ? Number(seed) : Math.floor(Math.random() * 1e6),
  };
}

for (const [label, styles] of Object.entries(GROUPS)) {
  const group = Object.assign(document.createElement("optgroup"), { label });
  group.append(...styles.map(([name, words]) => new Option(name, words)));
  menu.add(group);
}
menu.onchange = () => (instruction.value = menu.value);
instruction.oninput = () => (menu.value = instruction.value); // blank, for the user's own words
