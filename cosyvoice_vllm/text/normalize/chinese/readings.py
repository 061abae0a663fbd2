"""How numbers and symbols are read in Chinese."""

import unicodedata

from cosyvoice_vllm.text.normalize.chinese import codes, dates
from cosyvoice_vllm.text.normalize.chinese.cues import COUNTED, QUANTITY
from cosyvoice_vllm.text.normalize.numerals import NUMBER, chinese_digits, chinese_number
from cosyvoice_vllm.text.normalize.rules import (
    ALONE,
    DASH,
    ENDS,
    FACTORIAL,
    JUXTAPOSED,
    SUPERSCRIPT,
    UNREAD,
    UNSPOKEN,
    VULGAR_FRACTION,
    compile_rules,
    piecewise,
    symbol_rule,
)
from cosyvoice_vllm.text.normalize.units import CURRENCIES, CURRENCY, UNIT, UNITS
from cosyvoice_vllm.text.patterns import Match, Pattern

_ADDRESS_MARKS = {
    ".": "点",
    "@": "at",
    "/": "斜杠",
    "_": "下划线",
    "-": "杠",
    ":": "冒号",
    "+": "加",
}
_SYMBOLS = {
    **{"&": "和", "@": " at ", "°": "度", "%": "百分号", "π": "派", "∞": "无穷", "√": "根号"},
    **{"+": "加", "×": "乘", "÷": "除以", "±": "正负", "≈": "约等于", "=": "等于", "==": "等于"},
    **{"≠": "不等于", "!=": "不等于", "≤": "小于等于", "<=": "小于等于", "≥": "大于等于"},
    **{">=": "大于等于", "→": "到", "->": "到", "=>": "到"},
    **{"−": "减", "⋅": "乘", "⁄": "除以", "∈": "属于", "∠": "角", "∪": "并", "∩": "交"},
    **{"∑": "求和", "∏": "求积", "∫": "积分", "✓": "是", "✗": "否", FACTORIAL: "的阶乘"},
}
_TRAILING_ZEROS = Pattern(r"\.0+$|(?<=\.\d*[1-9])0+$")


def _money(match: Match) -> str:
    """Moves the currency's name behind the amount, which later rules read."""
    amounts = [_TRAILING_ZEROS.sub("", amount) for amount in match.captures("amount")]
    return "到".join(amounts) + CURRENCIES[match["currency"]].chinese


def _share(match: Match) -> str:
    prefix = UNITS[match["sign"]].chinese
    return "到".join(prefix + chinese_number(number) for number in match.captures("number"))


def _rate(match: Match) -> str:
    return f"每{UNITS[match[3]].chinese.removeprefix('个')}{match[1]}{UNITS[match[2]].chinese}"


def _power(exponent: str) -> str:
    exponent = unicodedata.normalize("NFKC", exponent).replace("−", "负").replace("-", "负")
    return {"2": "的平方", "3": "的立方", "负2": "的负二次方"}.get(exponent, f"的{exponent}次方")


_TERM = rf"√?(?:[A-Za-z\d.π{JUXTAPOSED}]++|\([^()]*\))"
# In an equation, a hyphen with a variable on one side is a minus.
_OPERAND = r"(?:(?<![A-Za-z]{2})[A-Za-z]|[)²³]|\d(?= ?- ?\d*[A-Za-z]))"
_OPERAND_START = r"[\d(]|[A-Za-z]{1,2}(?![A-Za-z])"
_FORMULA = r"[A-Za-z\d .()²³^+×⋅÷/减-]"
_AMOUNT = rf"(?<amount>{NUMBER}(?: ?[万亿千]+)?)"

RULES = compile_rules(
    [
        UNSPOKEN,
        *piecewise(_ADDRESS_MARKS, chinese_digits),
        (r"(?<=\d)：(?=\d)", ":"),
        (VULGAR_FRACTION, lambda m: " " + unicodedata.normalize("NFKC", m[0]).replace("⁄", "/")),
        (r"[₀-₉]+", lambda match: unicodedata.normalize("NFKC", match[0])),
        *codes.SHORTHAND,
        *dates.RULES,
        *codes.RULES,
        (r"(?<![\d.])([\d.]+)/(\d+)★", lambda match: f"{match[1]}星，满分{match[2]}星"),
        (r"(?<=(?:评分|得分)[为是：]? ?[\d.]+)/(\d+)分?", lambda match: f"分，满分{match[1]}分"),
        (r"(?:No\.|NO\.|#) ?(?=\d)", "第"),
        # Signs and operators, while the numbers around them are still digits.
        (
            r"(?<=[\d)]) ?- ?(?=[\d(][\d. ()+×⋅÷/-]* ?(?:=|等于|是多少))"
            r"|(?<=(?<![A-Za-z])[a-z]) - (?=\d)",
            "减",
        ),
        (
            rf"(?<=(?<![A-Za-z])[a-z][²³]?)-(?=[\d(])|(?<={_OPERAND}) ?- ?(?={_OPERAND_START})"
            rf"(?:(?={_FORMULA}*(?:[=<>≤≥≠]|等于))|(?<=[=<>≤≥≠]{_FORMULA}*))",
            "减",
        ),
        (r"(?<=\d) ?/ ?(?=[\d.]+ ?=)|(?<=\d) / (?=\d)", "除以"),
        (
            rf"(?<![\w^√)](?<!\p{{Han}}))({_TERM})⁄({_TERM})(?![\^(])",
            lambda match: f"{match[2]}分之{match[1]}",
        ),
        (r"(?<![A-Za-z\d)] ?)−", "负"),
        (r"\^(\w{1,2})√", lambda match: f"{match[1]}次根号"),
        (
            r"(?<=(?:比分|比数|战成|以)[为是：]? ?\d{1,3})-(?=\d{1,3}(?!\d| ?" + QUANTITY + "))",
            "比",
        ),
        (r"(?<=[图表式] ?\d\d?)-(?=\d)", "杠"),
        # Numbers that do not rise are no range.
        (
            rf"(?<=\p{{Han}} ?(\d))-(?=(\d){ENDS}(?! ?{QUANTITY}))",
            lambda match: "比" if match[1] >= match[2] else None,
        ),
        (r"(?<=\d)-(?=\d{1,3} ?(?:战胜|击败|获胜|取胜|战平|不敌|领先|落后|大胜|险胜))", "比"),
        (
            rf"(?<=\d ?(?:{UNIT}|{QUANTITY}{{1,2}}+)?){DASH}(?=-?\d|{CURRENCY})"
            rf"(?<!\p{{Han}}-(?=[\d.]+ ?[°度]))",
            "到",
        ),
        (r"(?<![A-Za-z\d])-(?=[\d.]+ ?(?:°|度|摄氏度|到-?[\d.]+ ?[°度]))", "零下"),
        (rf"(?<![A-Za-z\d)-])-(?=\d|{CURRENCY})", "负"),
        (r"~(?=\d)", "约"),
        (r"(?<=\p{Han})~+(?= ?\p{Han})", "，"),
        (
            r"(?<![-=<>])[<>](?= ?[\d负]| ?[a-z](?![a-z]))",
            lambda m: "小于" if m[0] == "<" else "大于",
        ),
        (r" ?(?<![-=])>(?!=) ?", "，"),
        # Money and measures.
        (
            rf"(?<currency>{CURRENCY}) ?{_AMOUNT}(?:到{CURRENCY}?{_AMOUNT})?(?: ?[美欧日港]?元)?",
            _money,
        ),
        (rf"{ALONE}{_AMOUNT} ?(?<currency>{CURRENCY})(?![A-Za-z])", _money),
        (r"(?<=\d)\.00(?= ?[元块])", ""),
        (rf"(?:(?<number>{NUMBER})到)?(?<number>{NUMBER}) ?(?<sign>[%‰])", _share),
        (rf"((?:{NUMBER}到)?{NUMBER}) ?({UNIT})/({UNIT})", _rate),
        (rf"(?<=\d ?\p{{Han}}{{1,3}})/({UNIT})", lambda match: "每" + UNITS[match[1]].chinese),
        (
            r"(?<=\d ?(?:\p{Han}{1,3}|[A-Za-z]{1,3})?)/"
            r"(?=[年月日天周人次个件斤晚份位秒吨股升]|小时|分钟|公[斤里]|平)",
            "每",
        ),
        (
            rf"(?<=\d)(?:w(?= ?(?:{COUNTED}|[粉播左+多])|(?<=[薪价款入]\w?[\d.]+w))"
            r"|W(?= ?[元人粉播左+]|多))",
            "万",
        ),
        (rf"(?<=\d)(?<![A-Za-z]\d+) ?({UNIT})(?!\d)", lambda match: UNITS[match[1]].chinese),
        (r"(?<=\d)/(?=\d+ ?(?:毫米汞柱|小时))", " "),
        (
            rf"{ALONE}(\d{{1,4}}(?:\.\d)?)/(\d{{1,4}}){ENDS}",
            lambda m: f"{chinese_number(m[2])}分之{chinese_number(m[1])}",
        ),
        (r"(?<=\d) ?: ?(?=\d)", "比"),
        (r"(?<=\d) ?[xX] ?(?=\d)", "乘"),
        (r"(?<=[\d万])\+(?! ?[\dA-Za-z(])", "多"),
        (r"(?<=\d\p{Han}{1,3})\+(?![ \w(])", "以上"),
        (
            rf"({SUPERSCRIPT})|\^\{{?(-?\d+|负?[a-z]|负\d+|\([^()]*\))",
            lambda match: _power(match[1] or match[2]),
        ),
        (r"(?<=[A-Za-z])-(?=\d)", " "),
        (r" - ", "，"),
        (r"(?<=\d) (?=\d)", "，"),
        (
            rf"(?<![\d.,A-Za-z]|[第的之比] ?|第\d+到|星期|周|[A-Za-z] )2(?= ?"
            rf"(?:到\d+ ?)?{COUNTED})(?! ?次[方幂根])",
            "两",
        ),
        (NUMBER, lambda match: chinese_number(match[0])),
        (r"(?<=(?<![A-Za-z])[A-G])#", " sharp"),
        symbol_rule(_SYMBOLS),
        (r"(?<=\p{Han}) ?/ ?|/(?=\p{Han})", "、"),
        UNREAD,
    ]
)
