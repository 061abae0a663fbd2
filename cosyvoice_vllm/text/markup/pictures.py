"""Emoji and smileys, which are dropped, and the ticks, crosses and stars that give an answer.

Those become ✓, ✗ and a number before ★, which each language's rules read.
"""

from cosyvoice_vllm.text.omissions import Omit
from cosyvoice_vllm.text.patterns import Match
from cosyvoice_vllm.text.rewriter import Rule, RuleMatcher
from cosyvoice_vllm.text.tags import PAUSE

_EMOJI = r"\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}\u2500-\u27bf"
_PICTURE = Omit("emoji", " ")
_TICK = "[✓✔✅☑]"
_CROSS = "[✗✘❌❎✖✕☒]"
# These give an answer only where they fill a cell.
_CELL = r"(?<=(?:\||<td>)[ *]{0,24})"
_CELL_END = r"[ *]{0,24}(?:[|\n]|</td>)"
_STAR = "[★⭐]"
# In a table's cell, or after a label.
_AS_VALUE = r"(?<=(?:[|:：=→]|<td>|\w [-–—])[ *]{0,24})"
_AS_RATING = rf"(?:{_AS_VALUE}|(?<=\b(?:is|rated|gets|got|(?:give|gave|rate) it) (?=★)))"
_AFTER_ITEM = r"(?<=[\n,;，、][ *-]{0,4}(?:[\w/&-]{1,16}[ *]{0,3}){1,3})"
# Beside these words, a mark says nothing more.
_VERDICT = (
    r"(?i:\b(?:yes|no|not|none|never|don['’]t|avoid|wrong|(?:in)?correct|right|true|false|bad|good"
    r"|error|failed|done|complete|completed|finished|passed|ready|ok|success|sent|saved|confirmed)"
    r"|[是否不无未错]|完成|正确|成功|失败)"
)


def _rating(match: Match) -> str:
    full, half, empty = (len(part) for part in match.groups())
    stars = f"{full}.5" if half else str(full)
    return f" {stars}/{full + half + empty}★ " if empty else f" {stars}★ "


_RULES = [
    Rule(r"(?<= )[:;]-?[()DP]", Omit("smiley"), r"[ \n]"),
    Rule(r"[➡➔➜]", "→"),
    Rule(f"{_CELL}[👍🟢√⭕]", " ✓", _CELL_END),
    Rule(f"{_CELL}[👎🔴🚫⛔☐⬜×]", " ✗", _CELL_END),
    Rule(r"(?<=\d ?)[✖✕]", "×", r" ?\d"),
    Rule(f"{_TICK}|{_CROSS}", _PICTURE, rf"[ *]{{0,4}}{_VERDICT}(?:(?<=\p{{Han}})|\W)"),
    Rule(rf"(?<={_VERDICT}[ *]{{0,4}})(?:{_TICK}|{_CROSS})", _PICTURE),
    Rule(f"{_AS_VALUE}{_TICK}", f" ✓{PAUSE}", r"[ *]{0,4}\w"),
    Rule(f"{_AS_VALUE}{_TICK}", " ✓"),
    Rule(f"{_AFTER_ITEM}{_TICK}", f"{PAUSE}✓", r" ?[\n,;.|，。、]"),
    Rule(rf"(?<=\w ?){_TICK}", f" ✓{PAUSE}", rf"[^\n.!?]{{1,40}}{_CROSS}"),
    Rule(rf"(?<![.!?。！？] ?|{_CROSS}){_CROSS}", f" ✗{PAUSE}", r"[ *]{0,4}\w"),
    Rule(rf"(?<![.!?。！？] ?|{_CROSS}){_CROSS}", " ✗"),
    Rule(rf"(?<=(?<![\d.])(?:\d|10)(?:\.\d\d?)? ?){_STAR}", "★", "[^★⭐☆]"),
    Rule(rf"({_AS_RATING}{_STAR}{{1,10}}|{_STAR}{{3,10}}|(?<=\w )★★)(½?)([☆✩]{{0,9}})", _rating),
    Rule(rf"({_STAR}{{1,9}})(½?)([☆✩]{{1,9}})", _rating),
    Rule(f"[{_EMOJI}]", _PICTURE),
]
RULES = RuleMatcher(rf"[{_EMOJI}√×]|(?<= )[:;]", _RULES)

# The circles and letters that are typed for the zero of a Chinese number, as in 二○○八年.
_DIGIT = "[一二三四五六七八九〇零]"
_ZERO = "[○◯OoΟО0]"
ZEROS = RuleMatcher(
    rf"{_ZERO}(?<={_DIGIT}{_ZERO}{{1,3}})",
    [
        Rule(_ZERO, "〇", rf"{_ZERO}{{0,2}}(?:{_DIGIT}|[年号室])"),
        Rule(rf"[○◯](?<=(?:{_DIGIT}|[○◯]){{3}})", "〇"),
    ],
)
