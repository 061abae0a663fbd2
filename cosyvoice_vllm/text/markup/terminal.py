"""The colour codes and CRLF line ends of a program's output, which piped text may still have."""

from cosyvoice_vllm.text.omissions import COLOUR, Omit
from cosyvoice_vllm.text.patterns import Pattern
from cosyvoice_vllm.text.rewriter import Edit, Matcher

_SEQUENCE = Pattern(r"\x1b\[[\d;:?]{0,40}[A-Za-z]|\r\n")


class _Colours(Matcher):
    """Runs before cleaning, which drops the escape character. A `RuleMatcher` needs clean text."""

    trigger = Pattern(r"[\x1b\r]")

    def is_undecided(self, text: str, start: int) -> bool:
        match = _SEQUENCE.match(text, start, partial=True)
        return match is not None and match.partial

    def edit(self, text: str, start: int) -> Edit | None:
        match = _SEQUENCE.match(text, start)
        if match is None:
            return None
        return Edit(match.end(), "\n" if match[0] == "\r\n" else Omit(COLOUR))


COLOURS = _Colours()
