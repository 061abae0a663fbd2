"""Marks that are written but not spoken: control tokens, Markdown, HTML, LaTeX and emoji."""

from cosyvoice_vllm.text.markup import html, latex, markdown, notes, pictures
from cosyvoice_vllm.text.omissions import COLOUR, CONTROL_TOKEN, Omit
from cosyvoice_vllm.text.patterns import Pattern
from cosyvoice_vllm.text.rewriter import FirstOf, PatternMatcher, Rule, RuleMatcher
from cosyvoice_vllm.text.tags import CONTROL_PATTERN, STAND_INS, TAG_PATTERN

# The colour codes and CRLF line ends of a program's output, which piped text may still have.
# This runs before cleaning, which drops the escape character.
COLOURS = PatternMatcher(
    Pattern(r"[\x1b\r]"),
    Pattern(r"\x1b\[[\d;:?]{0,40}[A-Za-z]|\r\n"),
    lambda match: "\n" if match[0] == "\r\n" else Omit(COLOUR),
)

SPECIAL_TOKENS = RuleMatcher(
    r"[<\[]",
    [
        Rule(TAG_PATTERN, lambda match: STAND_INS[match[0]]),
        Rule(CONTROL_PATTERN, Omit(CONTROL_TOKEN, " ")),
    ],
)

MARKUP = FirstOf(
    markdown.LINES,
    latex.RULES,
    notes.RULES,
    html.RULES,
    pictures.ZEROS,
    markdown.INLINE,
    pictures.RULES,
)
