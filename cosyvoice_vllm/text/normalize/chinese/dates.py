"""Chinese rules for dates, times of day and years."""

import math
import re

from cosyvoice_vllm.text.normalize.chinese.cues import AMOUNT_CUE, NOT_A_QUANTITY
from cosyvoice_vllm.text.normalize.numerals import chinese_cardinal, chinese_digits, verbalize
from cosyvoice_vllm.text.normalize.rules import ALONE, DASH, DAY, ENDS, MONTH_NUMBER, YEAR, RuleList
from cosyvoice_vllm.text.patterns import Match, Pattern

_CLOCK = r"(?:[01]?\d|2[0-4]):[0-5]\d"
_AFTER_DURATION_CUE = Pattern(r"(?<=(?:有|了|约|近|达|超过|距今|历经|历时|长达|持续) ?)")
_DURATION = Pattern(r" ?年(?:的?历史|之久|来|[以之]?[前后](?!后))")
_AFTER_SCORE_CUE = Pattern(r"(?<=(?:比分|比例|比数|战成|比)[为是：]? ?|以 ?)")
_SCORE = Pattern(r" ?(?:战胜|击败|获胜|取胜|战平|不敌|领先|落后|大胜|险胜|的?比[分例])")
_DATE_CUE = (
    r"(?:日期|生日|截止|截至|时间|定[于在]|将于|有效期至?|[今明昨]天|[周期][一二三四五六日天]"
    r"|(?:复[诊查]|考试|面试|会议|婚礼|活动|预约|航班|[春秋午明庆诞人动童女]节|元旦)(?=[是为在：:]))"
    r"[为是在：:]? ?[(（]?"
)
_AFTER_DATE_CUE = Pattern(rf"(?<={_DATE_CUE}(?:[\d./-]+[到至])?)")
_AFTER_PREPOSITION = Pattern(
    rf"(?<=(?:{_DATE_CUE}|(?<![等大小高低多少当近])于 ?"
    r"|(?<![高低降升增减涨跌达])[至到] ?|[在自从] ?))"
)
_BEFORE_DATE_CUE = Pattern(
    r"(?:[到至][\d./-]+)? ?(?:[日号]|之?前(?!后)|起|至今|当[天日晚]|那天|期间|开[始学业幕]"
    r"|截止|[发上]线|发布|入职|毕业|放假|[上下中]午|晚上|开会|举[行办]|出发|发货"
    r"|送达|休息|营业|提交|生效|上[市映]|出生"
    r"|[到过]期|结束|是\p{Han}{1,4}[节日]|[(（]?(?:周|星期)[一二三四五六日天]|\d\d?:\d\d)"
)
_AFTER_AMOUNT_CUE = Pattern(rf"(?<={AMOUNT_CUE}|[$¥€£] ?)")
_MODERN_YEAR = r"(?<year>(?:19|20)\d\d)"
_MONTH = rf"(?<month>{MONTH_NUMBER})"
_SHORT_DATE = rf"(?:(?:19|20)\d\d[./]{MONTH_NUMBER}|{MONTH_NUMBER}/{DAY})"


def _date(*parts: str) -> str:
    """A year, a month and a day, or two of them. wetext knows them by their width."""
    return verbalize("/".join(part.zfill(2) for part in parts), "zh")


def _month_and_day(match: Match) -> str | None:
    """Read a date without a year, unless 3/15 is a fraction, 3-15 a range or 3.15 a decimal."""
    month, mark, day = match.groups()
    is_padded = month[0] == "0" or (day[0] == "0" and mark != ".")
    has_cue = _AFTER_DATE_CUE.at_start(match) or _BEFORE_DATE_CUE.at_end(match)
    if mark == "/":
        is_unlikely_fraction = int(day) > 12 and (
            len(month) > 1 or math.gcd(int(month), int(day)) > 1
        )
        has_cue = has_cue or is_unlikely_fraction or _AFTER_PREPOSITION.at_start(match)
    return _date(month, day) if is_padded or has_cue else None


def _year_and_month(match: Match) -> str | None:
    """Read a year and its month, unless a form such as 2023.9 is a decimal."""
    is_decimal = match["mark"] == "." and len(match["month"]) == 1
    has_cue = _AFTER_PREPOSITION.at_start(match) or _BEFORE_DATE_CUE.at_end(match)
    if _AFTER_AMOUNT_CUE.at_start(match) or (is_decimal and not has_cue):
        return None
    return _date(match["year"], match["month"])


def _year(match: Match) -> str | None:
    """Read a year digit by digit. A round number beside a word of duration is a quantity."""
    is_duration = _AFTER_DURATION_CUE.at_start(match) or _DURATION.at_end(match)
    has_month = re.match(r" ?年 ?\d+ ?月", match.string[match.end() :])
    if is_duration and match[0].endswith("00") and not has_month:
        return None
    return chinese_digits(match[0])


def _time(match: Match) -> str | None:
    if _AFTER_SCORE_CUE.at_start(match) or _SCORE.at_end(match):
        return None
    hour, minute, second = (int(part or 0) for part in match.groups())
    words = ("两" if hour == 2 else chinese_cardinal(hour)) + "点"
    if minute or second:
        words += "零" * (0 < minute < 10) + chinese_cardinal(minute) + "分"
    return words + (chinese_cardinal(second) + "秒" if second else "")


RULES: RuleList = [
    (rf"(?<={YEAR}[-/.]\d\d?[-/.]\d\d?|{_CLOCK}|\d[年月日号点]){DASH}(?=\d)", "到"),
    (rf"(?<=月份? ?{DAY}){DASH}(?={DAY} ?[日号月])", "到"),
    (rf"(?<={_DATE_CUE}{MONTH_NUMBER}\.{DAY}){DASH}(?={MONTH_NUMBER}\.{DAY}{ENDS})", "到"),
    (
        rf"(?<={ALONE}{_SHORT_DATE}){DASH}(?={_SHORT_DATE}{ENDS}|至今)",
        lambda m: "" if m.string.startswith("至", m.end()) else "到",
    ),
    (
        rf"{ALONE}({YEAR})([-/.])({MONTH_NUMBER})\2({DAY}){ENDS}[日号]? ?",
        lambda match: _date(match[1], match[3], match[4]),
    ),
    (
        rf"{ALONE}(?<![码号][为是：: ]{{0,2}})({DAY})([-/.])({DAY})\2({YEAR}){ENDS}",
        lambda match: (
            _date(match[4], *sorted([match[1], match[3]], key=lambda part: int(part) > 12))
            if min(int(match[1]), int(match[3])) <= 12
            else None
        ),
    ),
    (
        rf"{ALONE}(?:{_MODERN_YEAR}(?<mark>[-/.]){_MONTH}|{_MONTH}(?<mark>/|(?<=0\d)[-.]){_MODERN_YEAR})"
        rf"{ENDS}(?:月|(?! ?(?:赛季|学年)){NOT_A_QUANTITY})",
        _year_and_month,
    ),
    (
        rf"(?<=有效期[至到为是：: ]{{0,2}})({MONTH_NUMBER})/([2-4]\d){ENDS}",
        lambda match: _date("20" + match[2], match[1]),
    ),
    (
        rf"{ALONE}(?<![第占约] ?)({MONTH_NUMBER})([-/.])({DAY}){ENDS}"
        rf"(?:[日号]|(?! ?[的=+处页勺]){NOT_A_QUANTITY})",
        _month_and_day,
    ),
    (
        r"(?i)(?<![\d:])((?:1[0-2]|0?[1-9])(?::[0-5]\d){1,2}) ?([ap])\.?m(?![a-z])\.?",
        lambda match: verbalize(f"{match[1]}{match[2].lower()}m", "zh"),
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
    (r"(?<=第 ?)0+(?=[1-9]\d{0,4} ?[章回节卷集话期部篇课讲页])", ""),
    (rf"{ALONE}0(?=[1-9] ?[月日号时点])(?<![尾编]号0)", ""),
    (rf"{ALONE}([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d))?(?!\d|:\d)(?:分(?!钟))?", _time),
]
