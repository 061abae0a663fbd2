"""Chinese rules for numbers that count nothing: telephones, codes, labels and shorthand."""

import re

from cosyvoice_vllm.text.normalize.chinese.cues import AMOUNT_CUE, NOT_A_QUANTITY, NOT_AN_AMOUNT
from cosyvoice_vllm.text.normalize.numerals import chinese_digits, chinese_number
from cosyvoice_vllm.text.normalize.rules import ALONE, ENDS, MIXED_CODE, THOUSANDS_SPACE, RuleList
from cosyvoice_vllm.text.normalize.units import CURRENCY
from cosyvoice_vllm.text.patterns import Match

_LINK = r"(?:[码碼号號])?(?:是|为|為)?[：: ]{0,2}"
_CODE_CUE = (
    r"(?:[码碼]|[尾单單编編账帐賬卡工学证證房][号號]|邮编|郵編|车牌|后[四六]位|房间|ID|QQ|PIN)"
    rf"{_LINK}(?:\p{{Han}}?[A-Z]{{1,4}}[-·]?)?"
)
_PHONE_CUE = rf"(?:电话|電話|手机|手機|热线|熱線|拨打?|撥打?|致电|客服|分机|传真|报警|打给?){_LINK}"
_SURE_CODE_CUE = (
    r"(?:(?:验证|驗證|校验|动态|取件|取货|提取|确认|邀请|兑换|密|编)[码碼]|[尾单單编編账帐賬卡工学证證房间][号號]"
    r"|邮编|郵編|后[四六]位|[号號]尾数"
    rf"|(?<![\d一二三四五六七八九十大中小])[号號](?=[是为為：:])){_LINK}"
)
_SURE_PHONE_CUE = (
    rf"(?:[号號][码碼]|手机号|拨打|撥打|致电|分机|(?:电话|電話|热线|熱線)(?=[是为為：:号])){_LINK}"
)
_LISTED = r"(?:\d{3,}(?:[或和、/]|或者))*"
_HOTLINE = r"(?:1(?:00|2[1-5]|11)\d\d|9[56]\d{3,4})"
_EMERGENCY = "(?:11[0249]|12[02]|911|999)"
_RESPONDERS = " ?(?:救护|救援|民警|警[车察方]|消防|[接出]警|指挥|调度|医[生护]|赶[到来]|[来到]了)"
_SERVICE = (
    r" ?(?:打(?:个|過|过|了|一?[个下通])*(?:电话|電話)|(?:发[送个条]?)?短信|打来|来电"
    r"|(?:是|为)?\p{Han}{0,6}(?:热线|熱線|客服|电话|電話)|报警|急救|火警|投诉|举报|咨询|官网|网站|平台|(?i:app))"
)


def _digits(match: Match) -> str:
    return "，".join(map(chinese_digits, re.findall(r"\d+", match[0])))


def _phone(match: Match) -> str:
    return "加" * match[0].startswith("+") + _digits(match).replace("一", "幺")


def _version(match: Match) -> str:
    parts = match[0].split(".")
    return "点".join(map(chinese_digits if len(parts) == 4 else chinese_number, parts))


SHORTHAND: RuleList = [
    (
        r"(?i)(?<=(?<![A-Za-z\d])[A-GMOPSV](?:2[BC])?)2(?=[A-GMOPVX](?:2[BC])?(?![A-Za-z\d]))"
        r"(?<!C2(?=O))",
        " to ",
    ),
    (r"(?<=(?<![A-Za-z])Y)2(?=K)|(?<![A-Za-z\d])2(?=FA(?![A-Za-z]))", " two "),
    (r"(?<![A-Za-z\d])2(?=[BC] ?(?:业务|端|市场|产品|模式|企业|[和与、/] ?2[BC]))", "to "),
    (
        rf"{ALONE}(?:(?:365/)?24/7(?:/365)?|7/24(?= ?(?:小时|全天|在线|服务|客服|支持|运行)))"
        rf"{ENDS}(?: ?小时)?",
        "每周七天二十四小时",
    ),
    (r"(?<=(?<![A-Za-z\d])\d\d?) ?(?i:vs?\.?|on) ?(?=\d\d?(?![A-Za-z\d.]))", "对"),
    (r"(?<=\d) ?in ?(?=1(?!\d))", "合"),
    (rf"{ALONE}50/50{ENDS}", "五五"),
    (rf"{ALONE}(?<!{AMOUNT_CUE})(?:996|007)(?![\d./-]){NOT_A_QUANTITY}", _digits),
    (
        rf"{ALONE}(?:5\.1|3\.8|6\.1|3\.15|5\.20|6\.18)"
        r"(?= ?(?:假期|长假|小长假|\p{Han}{0,2}节|晚会|大促))",
        lambda m: chinese_digits(m[0]),
    ),
]

RULES: RuleList = [
    (MIXED_CODE, lambda match: "".join(chinese_digits(c) or c for c in match[0])),
    (rf"{ALONE}\d+(?:\.\d+){{2,}}", _version),
    (
        rf"{ALONE}(?:\+86[ -]?)?1[3-9]\d(?:[ -]?\d{{4}}){{2}}"
        rf"(?:{NOT_A_QUANTITY}|(?<!00000){NOT_AN_AMOUNT})",
        _phone,
    ),
    (rf"(?<={_SURE_PHONE_CUE}{_LISTED})\d{{3,}}+(?<!\D\d00)(?![ -]\d){NOT_AN_AMOUNT}", _phone),
    (rf"(?<={_SURE_CODE_CUE})\d{{3,}}+(?<!\D\d00)(?![ -]\d){NOT_AN_AMOUNT}", _digits),
    (
        rf"{ALONE}(?:\(?0\d{{2,3}}[ )-]+\d{{3,4}}[ -]?\d{{4}}"
        rf"|[48]00[ -]?\d{{3}}[ -]?\d{{4}})(?!\d)",
        _phone,
    ),
    (r"(?<!\d ?)\+\d{1,3}(?:[ -]\d{2,8}){2,4}", _phone),
    (
        rf"(?<={_PHONE_CUE}{_LISTED})\d{{3,}}+"
        rf"(?:[ -]\d{{3,}})*+{NOT_A_QUANTITY}",
        _phone,
    ),
    (
        rf"{ALONE}(?<!{AMOUNT_CUE}|{CURRENCY} ?|[A-Z])(?:(?:{_HOTLINE}|1[12]\d)(?={_SERVICE})"
        rf"|\d{{5,8}}(?= ?打\w{{0,2}}电话)"
        rf"|(?:123\d\d|1212[23]|100(?:10|86)|1118[35]|95\d{{3}}|96110)(?<!00)){NOT_A_QUANTITY}",
        _phone,
    ),
    (
        rf"{ALONE}(?:(?<=(?:[打拨撥叫报報喊]|联系|通知|求助)通?[了过個个]?(?:\w{{3}}[和、或])* ?)"
        rf"{_EMERGENCY}{NOT_A_QUANTITY}|(?<!{AMOUNT_CUE}){_EMERGENCY}(?={_RESPONDERS}))",
        _phone,
    ),
    (rf"(?<={_CODE_CUE})\d{{3,}}+(?:[ -]\d{{3,}})*+{NOT_A_QUANTITY}", _digits),
    (rf"{ALONE}(?:\d+(?:-\d+){{2,}}|\d\d?·\d\d|\d{{4}}(?: \d{{4}}){{2,4}})(?!\d)", _digits),
    (THOUSANDS_SPACE, ","),
    (
        # No telephone number or date of eight digits begins with 10 to 18.
        rf"(?<![\d.,]|{CURRENCY} ?|{AMOUNT_CUE})(?!1[0-8]\d{{6}}(?!\d))"
        rf"\d{{8,}}+(?<!000){NOT_A_QUANTITY}",
        _digits,
    ),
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
]
