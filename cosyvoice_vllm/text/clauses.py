"""Whether text that has stopped arriving may be spoken as it is."""

import regex

from cosyvoice_vllm.text.patterns import Pattern
from cosyvoice_vllm.text.segmenter import ABBREVIATION

TAIL_LENGTH = 200  # of the text, that the answer depends on

_END = Pattern(
    r"(?P<mark>[.,;:!?…—。，、；：！？\n]|\p{Extended_Pictographic})"
    r"(?P<after>(?:[\"'”’)」』）*_ ]|</[\w:-]{1,20}>){0,24})\Z"
)
_MORE_ABBREVIATIONS = Pattern(
    r"(?:\b(?:Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec|Mon|Tues?|Wed|Thu(?:rs?)?|Fri|Sat|Sun"
    r"|Rd|Blvd|Apt|Ch|Nos|Tel|etc|ext|pp?|vol|fig)|\w No"
    r"|\d ?(?:ft|lbs?|oz|min|hrs?))\Z"
)
_LIST_NUMBER = Pattern(r"\n[ *#>]*\d{1,2}\Z")
# A tag, a comment, a link's target or an address, which may go on after the mark.
_OPEN_MARKUP = Pattern(
    r"(?:<[A-Za-z/!][^<>]*|\]\([^()\s]*|(?:://|www\.|@)\S*|&#?\w+;)\Z", regex.IGNORECASE
)


def ends_a_clause(tail: str) -> bool:
    """Whether a text ends in a mark that is in no number or markup, and ends no abbreviation."""
    if not (end := _END.search(tail)) or _OPEN_MARKUP.search(tail):
        return False
    before = tail[: end.start()]
    mark = end["mark"]
    if mark in ".,:" and before[-1:].isdigit():
        # "12." may become 12.5, "March 3, " a date, and a list's "1. " is only its start.
        return mark != "," and " " in end["after"] and not _LIST_NUMBER.search(before)
    return mark != "." or not (ABBREVIATION.search(before) or _MORE_ABBREVIATIONS.search(before))
