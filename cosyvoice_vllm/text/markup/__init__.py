"""Marks that are written but not spoken: control tokens, Markdown, HTML, LaTeX and emoji."""

from cosyvoice_vllm.text.markup import html, latex, markdown, notes, pictures
from cosyvoice_vllm.text.omissions import CONTROL_TOKEN, Omit
from cosyvoice_vllm.text.rewriter import FirstOf, Rule, RuleMatcher
from cosyvoice_vllm.text.tags import CONTROL_PATTERN, STAND_INS, TAG_PATTERN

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
