"""Tells CosyVoice3's pinyin and phoneme tags from ordinary brackets, such as those of `x[i]`.

A tag with a tone or a stress is always one. The others are tags only as part of a syllable.
"""

import re
import unicodedata

from cosyvoice_vllm.text import tags
from cosyvoice_vllm.text.patterns import Match
from cosyvoice_vllm.text.rewriter import Rule, RuleMatcher


def _any_of(names: tuple[str, ...]) -> str:
    """Matches these tags, with their accents composed or not."""
    forms = {unicodedata.normalize(form, tag[1:-1]) for tag in names for form in ("NFC", "NFD")}
    return rf"\[(?:{'|'.join(map(re.escape, sorted(forms)))})\]"


def _stand_in(match: Match) -> str:
    return tags.STAND_INS[unicodedata.normalize("NFC", match[0])]


PHONEME = _any_of(tags.PHONEME_TAGS)
_CONSONANT = _any_of(tags.CONSONANTS)
_INITIAL = _any_of(tags.INITIALS)
_FINAL = _any_of(tags.FINALS)
_TONED_FINAL = _any_of(tags.TONED_FINALS)


def _syllable_rules(vowel: str) -> list[Rule]:
    """The rules for an English vowel and the consonants on both sides of it."""
    cluster = f"(?: ?{_CONSONANT}){{0,4}} ?"
    return [
        Rule(f"{vowel}|(?<={vowel}{cluster}){_CONSONANT}", _stand_in),
        Rule(_CONSONANT, _stand_in, cluster + vowel),
    ]


PHONEMES = RuleMatcher(
    r"\[",
    [
        Rule(_TONED_FINAL, _stand_in),
        Rule(_INITIAL, _stand_in, f" ?{_TONED_FINAL}"),
        *_syllable_rules(_any_of(tags.STRESSED_VOWELS)),
        # The indexes of a name, as in dp[j][i], stay as they are.
        Rule(rf"(?<=[A-Za-z_)]\d{{0,3}}(?:\[[A-Za-z\d]{{1,8}}\]){{0,4}}){PHONEME}", lambda _: None),
        Rule(_INITIAL, _stand_in, _FINAL),
        Rule(f"(?<={_INITIAL}){_FINAL}", _stand_in),
        *_syllable_rules(_any_of(tags.VOWELS)),
    ],
)
# For brackets that outlast the other stages, which the tokenizer would take for tags.
LOOKALIKES = RuleMatcher(r"\[", [Rule(PHONEME, lambda match: f"[ {match[0][1:-1]} ]")])
