"""Joins the lines of hard-wrapped prose. Lists, headings and verse keep their line breaks."""

from cosyvoice_vllm.text.characters import UNSPACED
from cosyvoice_vllm.text.rewriter import Rule, RuleMatcher

_MOST_COLUMNS = 132  # a longer line is a whole paragraph


def _line(least_columns: int, start: str = "") -> str:
    """A lookbehind for a line of at least that length that is no heading and no row of a table."""
    return rf"(?<=\n(?! *[#|]){start}[^\n]{{{least_columns},{_MOST_COLUMNS}}}\n)"


_INDENT = "[ >]{0,8}"
_QUOTE = """["'“‘(*_]{0,3}"""
# A word that goes on with a sentence, and no list's "a)" or "name:".
_LOWER_CASE = rf"{_QUOTE}\p{{Ll}}(?:[\p{{L}}'’-]{{1,24}}+[^:]|[^.):\p{{L}}])"
_ANY_WORD = rf"(?:{_LOWER_CASE}|{_QUOTE}(?:\p{{Lu}}[^.)]|[$€£]\d|\d{{1,9}}+(?:[^.)、]|\.\d)))"
# No line of a list ends in one of these.
_NEVER_LAST = r"(?<=[ (\"“](?:the|an|of|and|or|than|my|your|their|our|its|(?:Mrs?|Ms|Dr)\.) ?\n)"
_SELDOM_LAST = (
    r"(?<=\w \w+,? (?:a|to|in|on|at|by|as|for|from|with|that|but|his|her|is|was|are|were|has|had"
    r"|have|be|been|not|will|would|which|who|I|he|she|we|they) ?\n)"
)
_UNFINISHED = r"""(?<=(?:[\p{Ll}\d%,;]|\p{Lu})["'”’)*_]{0,3} ?\n)"""
_IN_WORDS = r"(?<=\p{Ll} ?\n)"

UNWRAP = RuleMatcher(
    r"\n(?<![\n.!?:。！？]\n)|\n(?<=\b[MD][rs]{1,2}\.\n)",
    [
        Rule(rf"\n{_NEVER_LAST}{_line(1)}{_INDENT}", " ", _ANY_WORD),
        Rule(
            rf"\n(?:{_SELDOM_LAST}{_line(1)}|{_UNFINISHED}{_line(32)}){_INDENT}", " ", _LOWER_CASE
        ),
        Rule(rf"\n(?<=\p{{L}}[-—]\n){_line(32)}{_INDENT}", "", _LOWER_CASE),
        # Each line of verse starts with a capital, so before one the line must look like prose.
        Rule(
            rf"\n{_IN_WORDS}(?:{_SELDOM_LAST}{_line(50)}|"
            + _line(40, r"(?=\p{Ll})")
            + "|"
            + _line(60, r"(?=\p{L}[^\n]*[,.;!?] \w)(?=[^\n]* \p{Ll}+ ?\n)")
            + f"){_INDENT}",
            " ",
            _ANY_WORD,
        ),
        Rule(
            rf"\n(?<=[{UNSPACED}，、]\n)" + _line(25, rf"(?=[　 “「]*[{UNSPACED}][^\n]*[，。、])"),
            "",
            rf"[{UNSPACED}，。、][^、，]|[{UNSPACED}]，",
        ),
    ],
)
