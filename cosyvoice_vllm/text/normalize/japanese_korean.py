"""Japanese and Korean, whose digits and symbols the model reads itself or gets as katakana."""

from cosyvoice_vllm.text.normalize.numerals import NUMBER
from cosyvoice_vllm.text.normalize.rules import (
    ALONE,
    DAY,
    ENDS,
    FACTORIAL,
    JUXTAPOSED,
    MONTH_NUMBER,
    UNSPOKEN,
    YEAR,
    compile_rules,
    symbol_rule,
)
from cosyvoice_vllm.text.patterns import Match

# The symbols that the markup rules bring in, in forms that the model knows.
_USUAL_FORMS = {"⋅": "×", "⁄": "/", "−": "-", JUXTAPOSED: "", FACTORIAL: "!"}
_ANSWERS = {
    "ja": {"✓": "はい", "✗": "いいえ", "★": "つ星"},
    "ko": {"✓": "예", "✗": "아니요", "★": "점"},
}

RULES = {
    language: compile_rules([UNSPOKEN, symbol_rule(_USUAL_FORMS | answers)])
    for language, answers in _ANSWERS.items()
}


def _time(match: Match) -> str:
    parts = zip(match.groups(), "時分秒", strict=True)
    return "".join(f"{int(n)}{unit}" for n, unit in parts if n and (int(n) or unit == "時"))


_DIGIT_NAMES = ["ゼロ", "イチ", "ニー", "サン", "ヨン", "ゴー", "ロク", "ナナ", "ハチ", "キュー"]
_CURRENCIES = {"¥": "円", "$": "ドル", "€": "ユーロ", "£": "ポンド", "₩": "ウォン"}
_SIGNS = {"°C": "度", "°": "度", "=": "イコール", "×": "かける", "÷": "わる", "+": "プラス"}

# For a text that becomes katakana: the forms that Open JTalk has no reading for, as words.
JAPANESE_WORDS = compile_rules(
    [
        (r"\d{17,}", lambda match: "".join(_DIGIT_NAMES[int(digit)] for digit in match[0])),
        (
            rf"{ALONE}({YEAR})([-/.])({MONTH_NUMBER})\2({DAY}){ENDS}",
            lambda match: f"{match[1]}年{int(match[3])}月{int(match[4])}日",
        ),
        (rf"{ALONE}([01]?\d|2[0-4])[:：]([0-5]\d)(?::([0-5]\d))?(?!\d)", _time),
        (rf"{ALONE}0(?=[1-9][月日時分])", ""),
        (
            rf"([{''.join(_CURRENCIES)}]) ?({NUMBER}[万億兆]?)円?",
            lambda match: match[2] + _CURRENCIES[match[1]],
        ),
        (r"(?<=\d[\p{Han}%]{0,2}) ?[〜~–] ?(?=\d)", "から"),
        (r"(?<![\dA-Za-z])-(?=\d)", "マイナス"),
        (
            rf"{ALONE}({MONTH_NUMBER})/({DAY}){ENDS}(?=[(（][月火水木金土日]|に|まで|から)",
            lambda match: f"{int(match[1])}月{int(match[2])}日",
        ),
        (rf"{ALONE}(\d{{1,3}})/(\d{{1,3}}){ENDS}", lambda match: f"{match[2]}ぶんの{match[1]}"),
        symbol_rule(_SIGNS),
    ]
)
