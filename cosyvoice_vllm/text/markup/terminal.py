"""The colour codes of a program's output, which text that is piped in may still have."""

from cosyvoice_vllm.text.patterns import Pattern
from cosyvoice_vllm.text.rewriter import Edit, Matcher

_SEQUENCE = Pattern(r"\x1b\[[\d;:?]{0,40}[A-Za-z]")


class _Colours(Matcher):
    """Runs before cleaning, which drops the escape character. A `RuleMatcher` needs clean text."""

    trigger = Pattern(r"\x1b")

    def is_undecided(self, text: str, start: int) -> bool:
        match = _SEQUENCE.match(text, start, partial=True)
        return match is not None and match.partial

    def edit(self, text: str, start: int) -> Edit | None:
        match = _SEQUENCE.match(text, start)
        return Edit(match.end(), "") if match else None


COLOURS = _Colours()
