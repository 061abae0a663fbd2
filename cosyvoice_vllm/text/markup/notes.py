"""Marks of footnotes and citations, which are dropped, and the exponents that look like them.

A request does not hold the note that would prove a mark. So a number in brackets is dropped only
where a citation stands, at the edge of a clause or right after a word, and it counts as words.
"""

from cosyvoice_vllm.text.markup.html import ATTRIBUTES
from cosyvoice_vllm.text.omissions import Omit
from cosyvoice_vllm.text.rewriter import Rule, RuleMatcher

_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_RAISE = str.maketrans("0123456789-−", _RAISED + "⁻⁻")
# Words that are squared and cubed.
_QUANTITIES = (
    "sin|cos|tan|sec|log|min|radius|side|length|width|height|base|distance|speed|velocity"
    "|hypotenuse|units?|[a-z]{0,6}met(?:er|re)s?|inch|inches|feet|miles?|seconds?"
)
_WORD = (
    rf"\b(?:\p{{L}}{{3,24}}(?<!\b(?i:{_QUANTITIES})|\p{{Han}})"
    r"|it|me|us|he|we|so|go|do|up|on|to|of|is|be|US|UK|EU|UN|AI)|\p{Han}(?<![米里尺寸秒径长])"
    r"|[a-z]['’]s"
)
_AFTER_PROSE = (
    rf"""(?<=(?:[\n.,;:!?"”’%。，！？；：」』》]|{_WORD}|(?:[A-Za-z]{{3}}|\d{{4}}|[.!?”])[)）]"""
    r"|[a-z]{2} (?:1[5-9]|20)\d\d|</[a-z]{1,6}>)[*_]{0,3} ?)"
)

_NUMBERS = r"[1-9]\d{0,2}(?: ?[,，、;–—-] ?[1-9]\d{0,2}){0,11}"
_TARGET = r"(?:\((?:https?:|#)[^()\s]{0,600}\))?"
_CITATION = rf"(?:\[\[{_NUMBERS}\]\]|\[\^?{_NUMBERS}(?:, pp?\. ?[\d–-]{{1,9}})?\]){_TARGET}"
_CITATIONS = rf"{_CITATION}(?:(?:, ?|[–-])?{_CITATION}){{0,8}}"
# After these, brackets hold a list or an interval.
_BEFORE_DATA = (
    r"\b(?i:list|array|vector|interval|range|sequence|tuple|matrix|input|output|shape|sort|given"
    r"|is|are|be|of|in|on|to|into|from|and|or|like|returns?|gives?|gets?|prints?|becomes?"
    r"|was|were|has|have|press|dial|type|enter|choose|pick|select|option|item|step|level|number) "
    r"|[\n=:：`(\[∈是为] ?|\],|\], |区间|数组|列表|范围|[按选第有了得到]|选[择项]|输入|等级"
)
_BEFORE_INDEX = (
    r"(?:\b[A-Za-z]{1,3}|\b(?:list|array|nums|args|argv|items|data|rows?)"
    r"|(?:[_`]|\.[A-Za-z])[A-Za-z]{0,20}|[a-z][A-Z][a-z]{0,20})(?:\[\w{1,8}\]){0,3}"
)
_SOURCE = r"(?i:cite|citation|oaicite|source|ref|note|doc|web)s?"
_CLAUSE_END = r" ?[\n.,;:!?)。，；！？）]|[*_|]"
_LIKELY_MARK = Omit("note mark", is_words=True)
_SURE_MARK = Omit("note mark")
_NUMBERED = rf"(?=\[[\[^]?\d)(?<!{_BEFORE_DATA}|{_BEFORE_INDEX}){_CITATIONS}"

_RULES = [
    Rule(
        rf"{_AFTER_PROSE}(?<! )⁽?[{_RAISED}][{_RAISED}⁻⁾]{{0,8}}"
        rf"(?:[,˒–-][{_RAISED}]{{1,3}}){{0,8}}",
        _LIKELY_MARK,
    ),
    Rule(rf"{_AFTER_PROSE}[{_RAISED}]{{1,3}}", _LIKELY_MARK, r"[ \n.,]"),
    Rule("[†‡]", _SURE_MARK),
    Rule(rf"{_AFTER_PROSE}(?<! )\^(?:{_NUMBERS}\^|\d{{1,2}}|\[\d{{1,3}}\])", _LIKELY_MARK, r"\D"),
    Rule(
        rf"<sup{ATTRIBUTES}(?:<a [^\n]{{1,400}}?|\[[^\n]{{1,40}}?)</sup>"
        rf"|{_AFTER_PROSE}<sup{ATTRIBUTES}(?:[\d,–() *†‡-]{{1,24}}|[a-z])</sup>",
        _LIKELY_MARK,
    ),
    Rule(r"<sup>([-−]?\d{1,3})</sup>", lambda match: match[1].translate(_RAISE)),
    Rule("<sup>", "^", r"[a-z][<+-]"),
    Rule(rf"\[\^(?:{_NUMBERS}|[\w-]{{1,24}})\](?:(?<=\n\[[^\n]{{1,40}}):)?", _SURE_MARK),
    Rule(rf"""(?<=[\p{{Ll}}.,;!?"”’)。！？」])(?>{_NUMBERED})""", _LIKELY_MARK),
    Rule(f"(?>{_NUMBERED})", _LIKELY_MARK, _CLAUSE_END),
    Rule(rf"(?<!{_BEFORE_DATA})(?:【{_NUMBERS}】){{1,9}}+", _LIKELY_MARK, _CLAUSE_END),
    Rule(rf"(?>{_NUMBERED})(?<=\))", _LIKELY_MARK),  # it links to its source
    Rule(rf"(?<=\w )(?<!{_BEFORE_DATA})\({_CITATIONS}\)", _LIKELY_MARK),
    # The marks of assistants that search.
    Rule(r"【[\d:]{0,16}†[^【】\n]{0,120}】", _SURE_MARK),
    Rule(
        rf"\[(?:{_SOURCE}[: _]{{0,2}}\d[\d, –-]{{0,40}}|citation needed|cite_start|cite_end)\]",
        _SURE_MARK,
    ),
]
RULES = RuleMatcher(rf"[\[<^†‡⁽【{_RAISED}]|(?<=\w )\(", _RULES)
