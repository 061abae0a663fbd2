"""The model's special tokens: tags that users may write, and control tokens that they may not."""

import re
from collections.abc import Iterable

from cosyvoice_vllm.checkpoint.prompt_format import DELIMITER

CONTROL_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>", DELIMITER)
# The order gives the ids.
TAGS = (
    "[breath]",
    "<strong>",
    "</strong>",
    "[noise]",
    "[laughter]",
    "[cough]",
    "[clucking]",
    "[accent]",
    "[quick_breath]",
    "<laughter>",
    "</laughter>",
    "[hissing]",
    "[sigh]",
    "[vocalized-noise]",
    "[lipsmack]",
    "[mn]",
)


def _bracketed(names: str) -> tuple[str, ...]:
    return tuple(f"[{name}]" for name in names.split())


# CosyVoice3's tags for sounds: ARPAbet, and pinyin. It has only these finals.
CONSONANTS = _bracketed("B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH")
VOWELS = _bracketed("AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW")
STRESSED_VOWELS = tuple(f"{vowel[:-1]}{stress}]" for vowel in VOWELS for stress in "012")
INITIALS = _bracketed("b c ch d f g h j k l m n p q r s sh t w x y z zh")
FINALS = _bracketed("a ai an ang ao e ei en eng i ian in ing iu o ong ou u uang ue un uo")
TONED_FINALS = _bracketed(
    "ià iàn iàng iào iá ián iáng iáo iè ié iòng ióng iù iú iā iān iāng iāo iē iě iōng iū iǎ "
    "iǎn iǎng iǎo iǒng iǔ uà uài uàn uàng uá uái uán uáng uè ué uì uí uò uó uā uāi uān uāng "
    "uē uě uī uō uǎ uǎi uǎn uǎng uǐ uǒ vè à ài àn àng ào á ái án áng áo è èi èn èng èr é éi "
    "én éng ér ì ìn ìng í ín íng ò òng òu ó óng óu ù ùn ú ún ā āi ān āng āo ē ēi ēn ēng ě ěi "
    "ěn ěng ěr ī īn īng ō ōng ōu ū ūn ǎ ǎi ǎn ǎng ǎo ǐ ǐn ǐng ǒ ǒng ǒu ǔ ǔn ǘ ǚ ǜ"
)
# The order gives the ids.
PHONEME_TAGS = tuple(
    sorted(
        CONSONANTS + VOWELS + STRESSED_VOWELS + INITIALS + FINALS + TONED_FINALS,
        key=lambda tag: tag[1:-1],
    )
)

TAG_PATTERN = "|".join(map(re.escape, TAGS))
# Wider than this model's four: other models' tokens, such as <|en|>, are not speech either.
CONTROL_PATTERN = r"<\|[^\s<>|]{1,32}\|>"
_LAST_CONTROL = re.compile(CONTROL_PATTERN + "$")
_LONGEST_CONTROL = 36

# Between the stages a tag is one private-use character, which no rule can cut or rewrite.
STAND_INS = {tag: chr(0xE000 + index) for index, tag in enumerate(TAGS)}
STAND_INS |= {tag: chr(0xE100 + index) for index, tag in enumerate(PHONEME_TAGS)}
RESTORE_TAGS = {ord(stand_in): tag for tag, stand_in in STAND_INS.items()}
# A pause that does not end a clause, such as the one after the number of a list item.
PAUSE = "\ue0ff"
# A space between two Japanese words, which the model is to see.
WORD_GAP = "\ue0fe"
# The stand-ins for the tags that a fine-tuned model has added.
FIRST_OWN_TAG = "\ue400"
LAST_OWN_TAG = "\uf8ff"


def own_stand_ins(added_tokens: Iterable[str]) -> dict[str, str]:
    """The stand-ins of a fine-tune's added tokens that have the form of a tag, such as [happy]."""
    tags = [tag for tag in added_tokens if tag[0] in "[<" and tag[-1] in "]>"]
    characters = map(chr, range(ord(FIRST_OWN_TAG), ord(LAST_OWN_TAG) + 1))
    return dict(zip((tag for tag in tags if tag not in STAND_INS), characters, strict=False))


def clean_instruction(text: str) -> str:
    """Remove control tokens, including those that removing another one would form."""
    kept: list[str] = []
    for character in text:
        kept.append(character)
        if character == ">" and (token := _LAST_CONTROL.search("".join(kept[-_LONGEST_CONTROL:]))):
            del kept[-len(token[0]) :]
    return "".join(kept)
