"""Classes of characters, their spoken length, and the clean-up that needs no context."""

import html
import unicodedata
from functools import lru_cache

import regex

from cosyvoice_vllm.text.omissions import Omit
from cosyvoice_vllm.text.patterns import Match, Pattern
from cosyvoice_vllm.text.spanned import Spanned
from cosyvoice_vllm.text.tags import FIRST_OWN_TAG, LAST_OWN_TAG, PAUSE, RESTORE_TAGS

# For use inside [...]: the scripts that are written without spaces, and their punctuation.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー"
WIDE_PUNCTUATION = "，。！？；：、（）《》〈〉「」『』【】"

_UNSPACED = Pattern(f"[{UNSPACED}]")
_OWN_TAG_LENGTH = 8
_LINE_BREAKS = "\n\r\v\f\x85\u2028\u2029"
_UNUSABLE = r"[[\p{Cc}\p{Cs}\p{Co}\p{Z}\ufeff]--[ \n]]"
_VARIANTS = dict(zip("‐‑‒﹣⁄∶∕º", "----/:/°", strict=True))
_INVISIBLE = r"\p{Cf}\p{Variation_Selector}\u20e3\ufffc\ufffd"
# Forms that NFKC folds well. Applied to everything, it would turn x² into x2.
_COMPATIBLE = (
    r"µ｡､℃℉Ⅰ-Ⅻ\U0001d400-\U0001d7ff￠￡￥￦[\p{Nd}--0-9]"
    # Numbers, letters and words in circles or squares, and the radicals that PDFs put for Chinese.
    r"[[①-⓿❶-➓\u2f00-\u2fd5\u3200-\u33ff]--\p{Extended_Pictographic}]"
    rf"[\uff01-\uff5e--[{WIDE_PUNCTUATION}]]"
)
_MINIMAL = Pattern(_UNUSABLE, regex.V1)
_FULL = Pattern(f"[{_UNUSABLE}{_INVISIBLE}{''.join(_VARIANTS)}{_COMPATIBLE}]", regex.V1)


def clean(text: Spanned, *, normalize: bool) -> Spanned:
    """Drop what cannot be spoken. Normalising also folds full-width and other variant forms."""
    if text.text.isascii() and text.text.isprintable():
        return text
    return text.sub(_FULL if normalize else _MINIMAL, _plain_form)


def unescaped(text: str, *, normalize: bool = True) -> str:
    """The clean text that HTML's character references, such as `&amp;`, stand for."""
    return clean(Spanned.at(0, html.unescape(text)), normalize=normalize).text


def _plain_form(match: Match) -> str:
    character = match[0]
    category = unicodedata.category(character)
    if character in _LINE_BREAKS:
        return "\n"
    if character.isspace():
        return " "
    if category in ("Co", "Cs") or character == "\ufffd":
        return Omit("unreadable character", is_words=True)
    if category[0] in "CM" or character == "\ufffc":
        return ""
    if category == "Nd":
        return str(unicodedata.digit(character))
    if category == "No":
        return f" {unicodedata.numeric(character):.0f}{PAUSE}"
    return _VARIANTS.get(character) or unicodedata.normalize("NFKC", character).replace("∕", "/")


@lru_cache(maxsize=8192)
def is_unspaced(character: str) -> bool:
    return _UNSPACED.match(character) is not None


def spoken_length(text: str) -> int:
    """Length in Latin letters, of which about 15 are spoken in a second."""
    if text.isascii() and text.isalpha():
        return len(text)
    return sum(map(_weight, text))


@lru_cache(maxsize=8192)
def _weight(character: str) -> int:
    if tag := RESTORE_TAGS.get(ord(character)):
        return len(tag)
    if FIRST_OWN_TAG <= character <= LAST_OWN_TAG:
        return _OWN_TAG_LENGTH
    if character.isdigit():
        return 4
    if character < "\u0370" or "\u2000" <= character <= "\u206f":
        return 1
    return 2 if character < "\u0800" else 4
