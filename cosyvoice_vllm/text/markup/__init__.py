"""Marks that are written but not spoken: control tokens, Markdown, HTML, LaTeX and emoji."""

from cosyvoice_vllm.text.markup import html, latex, markdown, notes, pictures
from cosyvoice_vllm.text.omissions import COLOUR, CONTROL_TOKEN, Omit
from cosyvoice_vllm.text.rewriter import FirstOf, Rule, RuleMatcher
from cosyvoice_vllm.text.tags import CONTROL_PATTERN, STAND_INS, TAG_PATTERN

# The colour codes and CRLF line ends of a program's output, which piped text may still have.
# This runs before cleaning, which drops the escape character.
COLOURS = RuleMatcher(
    r"[\x1b\r]",
    [
        Rule(r"\x1b\[[\d;:?]{0,40}[A-Za-z]", Omit(COLOUR), is_closed=True),
        Rule(r"\r\n", "\n", is_closed=True),
    ],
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
