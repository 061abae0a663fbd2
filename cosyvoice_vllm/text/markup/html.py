"""HTML, XML and SSML. Tags and comments are dropped, and the words between tags are kept.

A word in angle brackets is a tag if it is a known one, has a tag's syntax, or is closed soon after.
Otherwise it is spoken.
"""

from cosyvoice_vllm.text.characters import unescaped
from cosyvoice_vllm.text.omissions import COMMENT, SCRIPT, TAG, Omit
from cosyvoice_vllm.text.patterns import Match
from cosyvoice_vllm.text.rewriter import Rule, RuleMatcher

_BLOCKS = (
    "br|p|div|li|ul|ol|dl|dt|dd|tr|table|thead|tbody|hr|h1|h2|h3|h4|h5|h6|blockquote|pre"
    "|details|summary|title|section|article|header|footer|caption|figcaption"
)
# These may stand inside a word.
_INLINE = "a|b|i|u|em|strong|span|code|img|sub|sup|mark|small|del|ins|kbd|font|wbr"
# The rest of HTML and SSML, and what language models wrap their replies in.
_OTHERS = (
    "td|th|html|head|body|main|nav|aside|figure|tfoot|colgroup|center|form|label|abbr|cite|q|s|tt"
    "|ruby|script|style|speak|prosody|emphasis|phoneme|say-as|voice|lang|w"
    "|answer|final|final_answer|response|reply|assistant|tool_call|tool_response"
)
# <Table> and <A> may be words, as in a list of keys or of a game's skills.
_KNOWN = rf"(?=[a-z\d_-]{{1,16}}[\s/>]|[A-Z\d]{{2,16}}[\s/>])(?i:{_BLOCKS}|{_INLINE}|{_OTHERS})"
_KEYS = "Enter|Return|Tab|Esc|Escape|Space|Ctrl|Shift|Alt|Delete|Backspace"
_NAME = r"[A-Za-z_][\w:.-]{0,40}"
_VALUE = r""" ?= ?(?:["“][^"”<]{0,600}["”]|['‘][^'’<]{0,600}['’]|[^\s<>"']{1,300})"""
_FLAGS = rf"(?:\s{{1,16}}(?!(?:and|or|if|then|but) ){_NAME}){{0,4}}"
# The rest of a tag after its name. One attribute must have a value, or `a <b and c> d` would do.
ATTRIBUTES = rf"(?:(?:{_FLAGS}{_VALUE}){{1,16}}{_FLAGS})?\s{{0,16}}/?>"
_MAX_UNSPOKEN = 4000
_MAX_UNKNOWN_ELEMENT = 1000  # streamed text after an unknown tag waits this long for its end


def _unspoken(opening: str, closing: str, rule: str) -> Rule:
    """All from `opening` to `closing`. Another opening ends the search, which bounds its cost."""
    pattern = rf"{opening}(?>(?:[\s\S](?<!{opening})){{0,{_MAX_UNSPOKEN}}}?{closing})"
    return Rule(pattern, Omit(rule, " ", is_words=True))


def _tag(match: Match) -> Omit:
    """Drop a tag, and leave what it means for the words around it: a new line, a pause or none."""
    name = match["name"].lower()
    if name in _BLOCKS.split("|"):
        return Omit(TAG, "\n")
    if name in ("td", "th"):
        return Omit(TAG, ", ")
    is_joined = name in _INLINE.split("|") or match.string[match.end()] in ".,;:!?'’)"
    return Omit(TAG, "" if is_joined else " ")


_ANYTHING = r"[\s\S]"
_RULES = [
    # A tag that is talked about.
    Rule(rf"(?<=`|\b(?:tag|element) )</?({_NAME}) ?/?>", lambda match: match[1]),
    Rule(rf"(?<=\b(?i:an?|the) )</?({_NAME}) ?/?>", lambda match: match[1], " tag| element"),
    Rule(r"(?:<|(?<=> (?:and|or) )</)((?i:think(?:ing)?))>", lambda match: f" {match[1]} "),
    _unspoken("<!--", "-->", COMMENT),
    _unspoken("<script", "</script>", SCRIPT),
    _unspoken("<style", "</style>", SCRIPT),
    Rule(r"<(?i:\?xml|!doctype)[^<>]{0,300}>|<!\[CDATA\[|\]\]>", Omit(TAG, " ")),
    Rule(rf"</?(?<name>{_KNOWN}){ATTRIBUTES}", _tag, _ANYTHING),
    # A key, a type's parameter or an address in angle brackets is a word of the sentence.
    Rule(
        rf"<({_KEYS}|https?://[^\s<>]{{1,500}})>|(?<=\b[A-Z][a-z]{{2,12}})<([A-Z][a-z]{{0,12}})>",
        lambda match: f" {match[1] or match[2]}",
    ),
    # Only a tag closes, closes itself, has a namespace, or has a quoted value.
    Rule(
        rf"</(?<name>{_NAME})(?:{ATTRIBUTES}|{_FLAGS}>)|<(?<name>{_NAME}){_FLAGS} ?/>"
        rf"""|<(?<name>{_NAME}){ATTRIBUTES}(?<=/>|<[a-z]+:[a-z][^<]*|= ?["“'‘][^<]*)""",
        _tag,
        _ANYTHING,
    ),
    Rule(
        rf"<(?<name>{_NAME}){ATTRIBUTES}",
        _tag,
        rf"(?>{_ANYTHING}{{0,{_MAX_UNKNOWN_ELEMENT}}}?</(?P=name)>)",
    ),
    Rule(rf"<({_NAME})>", lambda match: f" {match[1]} "),
    Rule(r"&(?:[a-z]{2,8}|#\d{2,6}|#x[\da-fA-F]{2,5});", lambda match: unescaped(match[0])),
]
RULES = RuleMatcher(r"[<&\]]", _RULES)
