"""Chinese rules for dates, times of day and years."""

import re

from cosyvoice_vllm.text.normalize.numerals import chinese_cardinal, chinese_digits
from cosyvoice_vllm.text.normalize.rules import ALONE, DASH, DAY, ENDS, MONTH_NUMBER, YEAR, is_after
from cosyvoice_vllm.text.patterns import Match, Pattern
from cosyvoice_vllm.text.spanned import Replacement

_CLOCK = r"(?:[01]?\d|2[0-4]):[0-5]\d"
_AFTER_DURATION_CUE = Pattern(r"(?<=(?:有|了|约|近|达|超过|距今|历经|历时|长达|持续) ?)")
_DURATION = Pattern(r" ?年(?:的?历史|之久|来|[以之]?[前后](?!后))")
_AFTER_SCORE_CUE = Pattern(r"(?<=(?:比分|比例|比数|战成|比)[为是：]? ?|以 ?)")
_SCORE = Pattern(r" ?(?:战胜|击败|获胜|取胜|战平|不敌|领先|落后|大胜|险胜|的?比[分例])")


def _date(match: Match) -> str:
    return f"{chinese_digits(match[1])}年{int(match[3])}月{int(match[4])}日"


def _year(match: Match) -> str | None:
    """A round number of years next to a word of duration is a quantity."""
    is_duration = is_after(_AFTER_DURATION_CUE, match) or _DURATION.match(match.string, match.end())
    has_month = re.match(r" ?年 ?\d+ ?月", match.string[match.end() :])
    if is_duration and match[0].endswith("00") and not has_month:
        return None
    return chinese_digits(match[0])


def _time(match: Match) -> str | None:
    if is_after(_AFTER_SCORE_CUE, match) or _SCORE.match(match.string, match.end()):
        return None
    hour, minute, second = (int(part or 0) for part in match.groups())
    words = ("两" if hour == 2 else chinese_cardinal(hour)) + "点"
    if minute or second:
        words += "零" * (0 < minute < 10) + chinese_cardinal(minute) + "分"
    return words + (chinese_cardinal(second) + "秒" if second else "")


RULES: list[tuple[str, Replacement]] = [
    (rf"(?<={YEAR}[-/.]\d\d?[-/.]\d\d?|{_CLOCK}|\d[年月日号点]){DASH}(?=\d)", "到"),
    (rf"{ALONE}({YEAR})([-/.])({MONTH_NUMBER})\2({DAY}){ENDS}[日号]? ?", _date),
    (
        rf"{ALONE}((?:19|20)\d\d)[-/](0[1-9]|1[0-2]){ENDS}(?! ?(?:赛季|学年|年))",
        lambda match: f"{chinese_digits(match[1])}年{int(match[2])}月",
    ),
    (
        rf"{ALONE}({YEAR})(?:{DASH}|[/至到])({YEAR}|\d\d)(?<!00.{{1,3}}\d\d00){ENDS}"
        rf"(?= ?(?:年|赛季|学年|[)）]))",
        lambda match: f"{chinese_digits(match[1])}到{chinese_digits(match[2])}",
    ),
    (
        rf"{ALONE}{YEAR}(?= ?(?:年|财年|学年|赛季|届|级|款|版|世界杯|奥运|[春秋]季|[上下]半年))",
        _year,
    ),
    (
        rf"{ALONE}(?:0\d(?= ?年)|[5-9]\d(?=年\d+月|年出?生)|\d[05](?=后))",
        lambda match: chinese_digits(match[0]),
    ),
    (rf"{ALONE}0(?=[1-9] ?[月日号时点])(?<![尾编]号0)", ""),
    (rf"{ALONE}([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d))?(?!\d|:\d)(?:分(?!钟))?", _time),
]
