"""How numbers and symbols are read in Chinese."""

import re
import unicodedata

from cosyvoice_vllm.text.normalize.addresses import ADDRESS, read_address
from cosyvoice_vllm.text.normalize.chinese import dates
from cosyvoice_vllm.text.normalize.numerals import NUMBER, chinese_digits, chinese_number
from cosyvoice_vllm.text.normalize.rules import (
    ALONE,
    DASH,
    ENDS,
    LONG_DIGITS,
    MIXED_CODE,
    SUPERSCRIPT,
    UNREAD,
    VULGAR_FRACTION,
    compile_rules,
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
}
# Measure words before which 2 is 两.
_COUNTED = (
    r"(?:[个個位只条條张張本件次天周岁歲人名台辆輛份种種家块塊元角毛斤克米吨升倍杯瓶碗把支双对套场"
    r"遍趟颗棵片篇首句段项笔款门间座架部箱包盒袋根粒页头匹封节步轮局枚秒点點万萬亿億千百磅瓦]"
    r"|年(?!级|級)|小时|小時|分钟|分鐘|分(?!之)|公[里斤顷]|[厘毫微纳]米|毫[升克秒]"
    r"|[平立]方|平米|[美欧港日]元"
    r"|英[镑里尺寸]|星期)"
)
_QUANTITY = rf"(?:{_COUNTED}|[多余度年月日%]|{UNIT})"
_NOT_A_QUANTITY = rf"(?![.,]?\d| ?{_QUANTITY})"
_LINK = r"(?:[码碼号號])?(?:是|为|為)?[：: ]{0,2}"
_CODE_CUE = (
    r"(?:[码碼]|[尾单單编編账帐賬卡工学证證房][号號]|邮编|郵編|车牌|后[四六]位|房间|ID|QQ|PIN)"
    rf"{_LINK}(?:\p{{Han}}?[A-Z]{{1,4}}[-·]?)?"
)
_PHONE_CUE = rf"(?:电话|電話|手机|手機|热线|熱線|拨打?|撥打?|致电|客服|分机|传真|报警|打){_LINK}"


_TRAILING_ZEROS = Pattern(r"\.0+$|(?<=\.\d*[1-9])0+$")


def _digits(match: Match) -> str:
    return "，".join(map(chinese_digits, re.findall(r"\d+", match[0])))


def _phone(match: Match) -> str:
    return "加" * match[0].startswith("+") + _digits(match).replace("一", "幺")


def _version(match: Match) -> str:
    parts = match[0].split(".")
    return "点".join(map(chinese_digits if len(parts) == 4 else chinese_number, parts))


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
    return {"2": "的平方", "3": "的立方"}.get(exponent, f"的{exponent}次方")


_AMOUNT = rf"(?<amount>{NUMBER}(?: ?[万亿千]+)?)"

RULES = compile_rules(
    [
        (ADDRESS, lambda match: read_address(match[0], _ADDRESS_MARKS, chinese_digits)),
        (LONG_DIGITS, _digits),
        (r"(?<=\d)：(?=\d)", ":"),
        (VULGAR_FRACTION, lambda m: " " + unicodedata.normalize("NFKC", m[0]).replace("⁄", "/")),
        (r"[₀-₉]+", lambda match: unicodedata.normalize("NFKC", match[0])),
        *dates.RULES,
        # Telephone numbers, codes and labels.
        (MIXED_CODE, lambda match: "".join(chinese_digits(c) or c for c in match[0])),
        (rf"{ALONE}\d+(?:\.\d+){{2,}}", _version),
        (rf"{ALONE}(?:\+86[ -]?)?1[3-9]\d(?:[ -]?\d{{4}}){{2}}{_NOT_A_QUANTITY}", _phone),
        (
            rf"{ALONE}(?:\(?0\d{{2,3}}[ )-]+\d{{3,4}}[ -]?\d{{4}}"
            rf"|[48]00[ -]?\d{{3}}[ -]?\d{{4}})(?!\d)",
            _phone,
        ),
        (r"(?<!\d ?)\+\d{1,3}(?:[ -]\d{2,8}){2,4}", _phone),
        (
            rf"(?<={_PHONE_CUE}(?:\d{{3,}}(?:[或和、/]|或者))*)\d{{3,}}+"
            rf"(?:[ -]\d{{3,}})*+{_NOT_A_QUANTITY}",
            _phone,
        ),
        (
            rf"{ALONE}(?:1(?:00|23)\d\d|95\d{{3}}|1[12]\d)(?= ?(?:热线|客服|电话|报警"
            rf"|急救|官网|网站))",
            _phone,
        ),
        (rf"(?<={_CODE_CUE})\d{{3,}}+(?:[ -]\d{{3,}})*+{_NOT_A_QUANTITY}", _digits),
        (rf"{ALONE}(?:\d+(?:-\d+){{2,}}|\d\d?·\d\d|\d{{4}}(?: \d{{4}}){{2,4}})(?!\d)", _digits),
        (rf"(?<![\d.,]|{CURRENCY} ?)\d{{8,}}+(?<!000){_NOT_A_QUANTITY}", _digits),
        (
            rf"(?<=[A-Za-z]-?|RTX |GTX |波音)(?<!{CURRENCY}|\dx)\d{{3,}}+(?<!\D\d00)(?![.,]\d)",
            _digits,
        ),
        (
            rf"{ALONE}\d{{3,4}}(?= ?(?:(?:会议|办公|教)?室|大促|号?房|次列车|航班|国道"
            rf"|错误|[pP](?![A-Za-z])))",
            _digits,
        ),
        (r"(?<!\d)(?:985|211)(?= ?(?:高校|大学|院校|工程|[/、和] ?(?:985|211)))", _phone),
        (
            rf"{ALONE}\d{{4,8}}(?= ?[是为為（(]\w{{0,8}}(?:验证|驗證|校验|动态|取件|密)[码碼])",
            _digits,
        ),
        (r"(?<=(?:评分|得分)[为是：]? ?[\d.]+)/(\d+)分?", lambda match: f"分，满分{match[1]}分"),
        (r"(?:No\.|NO\.|#) ?(?=\d)", "第"),
        # Signs and operators, while the numbers around them are still digits.
        (
            r"(?<=[\d)]) ?- ?(?=[\d(][\d. ()+×÷/-]* ?(?:=|等于))|(?<=(?<![A-Za-z])[a-z]) - (?=\d)",
            "减",
        ),
        (r"(?<=\d) ?/ ?(?=[\d.]+ ?=)", "除以"),
        (
            r"(?<=(?:比分|比数|战成|以)[为是：]? ?\d{1,3})-(?=\d{1,3}(?!\d| ?" + _QUANTITY + "))",
            "比",
        ),
        (r"(?<=\d)-(?=\d{1,3} ?(?:战胜|击败|获胜|取胜|战平|不敌|领先|落后|大胜|险胜))", "比"),
        (
            rf"(?<=\d ?(?:{UNIT}|{_QUANTITY}{{1,2}}+)?){DASH}(?=-?\d|{CURRENCY})"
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
        (r"(?<=\d)[wW](?= ?[元人粉播左+]|多)", "万"),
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
        (rf"({SUPERSCRIPT})|\^\{{?(-?\d+|[a-z])", lambda match: _power(match[1] or match[2])),
        (r"(?<=[A-Za-z])-(?=\d)", " "),
        (r" - ", "，"),
        (r"(?<=\d) (?=\d)", "，"),
        (
            rf"(?<![\d.,A-Za-z]|[第的之比] ?|第\d+到|星期|周|[A-Za-z] )2(?= ?"
            rf"(?:到\d+ ?)?{_COUNTED})",
            "两",
        ),
        (NUMBER, lambda match: chinese_number(match[0])),
        (r"(?<=(?<![A-Za-z])[A-G])#", " sharp"),
        symbol_rule(_SYMBOLS),
        (r"(?<=\p{Han}) ?/ ?|/(?=\p{Han})", "、"),
        UNREAD,
    ]
)
