"""Japanese and Korean, whose digits and symbols the model reads itself."""

from cosyvoice_vllm.text.normalize.rules import (
    FACTORIAL,
    JUXTAPOSED,
    UNSPOKEN,
    compile_rules,
    symbol_rule,
)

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
