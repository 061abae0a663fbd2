"""HTML, XML and SSML. Tags and comments are dropped, and the words between tags are kept."""

import html

from cosyvoice_vllm.text.characters import clean
from cosyvoice_vllm.text.patterns import Match
from cosyvoice_vllm.text.rewriter import Rule, RuleMatcher
from cosyvoice_vllm.text.spanned import Spanned

_BLOCKS = (
    "br|p|div|li|ul|ol|dl|dt|dd|tr|table|thead|tbody|hr|h[1-6]|blockquote|pre|details|summary"
    "|title|section|article|header|footer|caption|figcaption"
)
# These may stand inside a word.
_INLINE = "a|b|i|u|em|strong|span|code|img|sub|sup|mark|small|del|ins|kbd|font|wbr"
_KEYS = "Enter|Return|Tab|Esc|Escape|Space|Ctrl|Shift|Alt|Delete|Backspace"
_NAME = r"[A-Za-z_][\w:.-]{0,40}"
_VALUE = r""" ?= ?(?:["“][^"”<]{0,600}["”]|['‘][^'’<]{0,600}['’]|[^\s<>"']{1,300})"""
_FLAGS = rf"(?:\s{{1,16}}{_NAME}){{0,4}}"
# The rest of a tag after its name. One attribute must have a value, or `a <b and c> d` would do.
ATTRIBUTES = rf"(?:(?:{_FLAGS}{_VALUE}){{1,16}}{_FLAGS})?\s{{0,16}}/?>"
_MAX_UNSPOKEN = 4000


def _entity(match: Match) -> str:
    return clean(Spanned.at(0, html.unescape(match[0])), normalize=True).text


def _unspoken(opening: str, closing: str) -> Rule:
    """All from `opening` to `closing`. Another opening ends the search, which bounds its cost."""
    return Rule(rf"{opening}(?:[\s\S](?<!{opening})){{0,{_MAX_UNSPOKEN}}}?{closing}", " ")


_RULES = [
    _unspoken("<!--", "-->"),
    _unspoken("<script", "</script>"),
    _unspoken("<style", "</style>"),
    Rule(r"<[?!][A-Za-z][^<>]{0,300}>|<!\[CDATA\[|\]\]>", " "),
    # A tag that is talked about.
    Rule(rf"(?<=`|\b(?:tag|element) )</?({_NAME}) ?/?>", lambda match: match[1]),
    Rule(rf"(?<=\b(?i:an?|the) )</?({_NAME}) ?/?>", lambda match: match[1], " tag| element"),
    Rule(rf"</?(?i:{_BLOCKS}){ATTRIBUTES}", "\n"),
    Rule(rf"</?(?i:t[dh]){ATTRIBUTES}", ", "),
    Rule(rf"</?(?i:{_INLINE}){ATTRIBUTES}", ""),
    # A key, a type's parameter or an address in angle brackets is a word of the sentence.
    Rule(
        rf"<({_KEYS}|https?://[^\s<>]{{1,500}})>|(?<=\b[A-Z][a-z]{{2,12}})<([A-Z][a-z]{{0,12}})>",
        lambda match: f" {match[1] or match[2]}",
    ),
    Rule(rf"</?{_NAME}{ATTRIBUTES}", "", r"[.,;:!?'’)]"),
    Rule(rf"</?{_NAME}{ATTRIBUTES}|</{_NAME}{_FLAGS}>|<{_NAME}{_FLAGS} ?/>", " "),
    Rule(r"&(?:[a-z]{2,8}|#\d{2,6}|#x[\da-fA-F]{2,5});", _entity),
]
RULES = RuleMatcher(r"[<&\]]", _RULES)
