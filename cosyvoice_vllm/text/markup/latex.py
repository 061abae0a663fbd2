"""LaTeX, rewritten as the plain symbols that each language's rules read."""

from cosyvoice_vllm.text.normalize.rules import FACTORIAL, JUXTAPOSED, compile_rules
from cosyvoice_vllm.text.omissions import Omit
from cosyvoice_vllm.text.patterns import Match
from cosyvoice_vllm.text.rewriter import Inside, Rule, RuleMatcher
from cosyvoice_vllm.text.spanned import Spanned

_SYMBOLS = {
    name: symbol
    for symbol, names in {
        **{"⋅": "times cdot ast", "÷": "div", "±": "pm", "≈": "approx sim simeq", "=": "equiv"},
        **{"≤": "le leq leqslant", "≥": "ge geq geqslant", "≠": "ne neq", "<": "lt", ">": "gt"},
        **{"→": "to rightarrow Rightarrow implies mapsto", "∞": "infty", "π": "pi", "°": "degree"},
        **{"∑": "sum", "∏": "prod", "∫": "int", "∈": "in", "∠": "angle", "∪": "cup", "∩": "cap"},
        **{"...": "dots ldots cdots", "sine": "sin", "cosine": "cos", "tangent": "tan"},
        **{"limit": "lim", "mod": "bmod pmod", "natural log": "ln"},
    }.items()
    for name in names.split()
}
_GREEK = (
    "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|iota|kappa|lambda|mu|nu|xi|rho|sigma|tau"
    "|upsilon|phi|chi|psi|omega"
)
_WORDS = r"text[a-z]{0,4}|mathrm|mbox|operatorname"
_STYLES = (
    rf"{_WORDS}|math[a-z]{{2,4}}|boldsymbol|boxed|displaystyle|left|right|[Bb]igg?[lr]?|q?quad"
    r"|limits|vec|overline|underline"
)
_LAYOUT = Omit("LaTeX", " ")
_FRACTION = r"\\[cdt]?frac ?"
# What stands between a pair of braces, with two more levels of them.
_INNER = r"(?:[^{}]|\{(?:[^{}]|\{[^{}]{0,80}\}){0,80}\}){0,120}"
_NOT_IN_WORDS = rf"(?<!\\(?:{_WORDS}) ?\{{[^{{}}]*)"


def _command(match: Match) -> str:
    """A command's symbol. A Greek letter, or any command without one, is read by its name."""
    name = match[1].removeprefix("var")
    return f" {_SYMBOLS.get(name, name)} "


_STEPS = compile_rules(
    [
        (r"^(?:\$\$?|\\[(\[])|(?:(?<!\\)\$\$?|\\[)\]])$", ""),
        (r"\\\\", ", "),
        (r"\\(?:begin|end|label|tag|color)\{[^{}]*\}|(?<!\\)[&~|]|\n", _LAYOUT),
        (r"(?<=\d)(?:\{,\}|,\\!|\\,)(?=\d{3})", ","),
        (r"\\[ ,;:!{}|]", " "),
        (r" ?\^ ?(?:\\circ|\{\\circ\}) ?", "°"),
        (r"\^\{(?:\\text\{)?(st|nd|rd|th)\}\}?", lambda match: match[1]),
        (r"(?<=\\(?:sum|prod|int)(?:\\limits)?_(?:\w|\{[^{}]*\}))\^", " → "),
        (rf"{_FRACTION}(\d) ?(\w)", lambda match: f" {match[1]}⁄{match[2]}"),
        (rf"(?<={_FRACTION}\{{{_INNER}\}}) ?\{{", "⁄{"),
        (rf"{_NOT_IN_WORDS} ?/ ?", "⁄"),
        (rf"{_NOT_IN_WORDS}(?<=[\w)}}!°%] ?)(?<!\\(?!pi|{_GREEK})[a-z]+ ?)[-−]", " − "),
        (
            rf"{_NOT_IN_WORDS}(?<=\d\}}* ?)(?!(?:st|nd|rd|th)\b)[A-Za-z]",
            lambda m: JUXTAPOSED + m[0],
        ),
        (r"\\sqrt ?(?:\[(\w+)\])? ?", lambda match: f" ^{match[1]}√" if match[1] else " √"),
        (rf"{_FRACTION}|\\(?:{_STYLES})(?![A-Za-z])\.?|[_\[\]]", _LAYOUT),
        (r"\\([A-Za-z]+)", _command),
        (r"\\", ""),
        (r"[*×]", " ⋅ "),
        (r"(?<=[\d)]|\b[a-z])!(?!=)", FACTORIAL),
        (r"[<>]=?", lambda match: f" {match[0]} "),
        # Braces around a sum become brackets, which are heard as short pauses.
        (rf"\{{(?={_INNER}\}})(?=[^{{}}]*[+−±])", "("),
        (rf"(?<=\({_INNER})(?<=[+−±]{_INNER})\}}", ")"),
        (r"\{ *| *\}(?=[⁄^])", ""),
        (r"\}", " "),
        (r"^ +| +$|(?<=[ (⁄^√]) +| +(?=[),⁄^°%])", ""),
        (r"-(?![\d.])(?<![A-Za-z]-)", " − "),
    ]
)


def _plain(formula: Spanned) -> Spanned:
    for pattern, replacement in _STEPS:
        formula = formula.sub(pattern, replacement)
    return formula


def _spaced(command: Spanned) -> Spanned:
    result = command.replacing(0, 1, " ")
    result.extend(_plain(command))
    result.extend(command.replacing(len(command.text) - 1, len(command.text), " "))
    return result


# A dollar sign opens a formula only if another closes it before any prose: a word that follows
# no operator, the end of a sentence, or Chinese.
_PROSE = (
    r"(?:(?<!\\[A-Za-z]{0,12})\w|[.,;:?]) [A-Za-z]{2}(?<!d[xyt])|(?<!\.\.)[.?] "
    r"|[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}，。]"
)
_TERM = rf"(?:\\(?:{_WORDS}) ?\{{[^{{}}$]{{0,60}}\}}|\\[$\\]|[^$](?<!{_PROSE}))"
_COMMAND = rf"\\(?:{'|'.join(_SYMBOLS)}|(?:var)?(?i:{_GREEK})|{_STYLES}|[cdt]?frac|sqrt|log)"

_RULES = [
    Rule(r"\\\([^\n]{1,400}?\\\)|\\\[[\s\S]{1,600}?\\\]", Inside(_plain)),
    Rule(rf"\$\${_TERM}{{1,600}}+\$\$", Inside(_plain)),
    Rule(
        rf"(?<![A-Za-z\d]|\d )\$(?:(?:{_TERM}(?<!\n)){{1,200}}+)"
        r"(?<=[\w)}\]|!%'°]|(?<=\$ .{1,60}) )\$",
        Inside(_plain),
        r"[^A-Za-z\d]|st|nd|rd|th",
    ),
    Rule(r"(?<![A-Za-z\d])\$([\d.,]{1,16} [a-z]{2,12})\$", lambda match: match[1], r"\W"),
    # Commands outside any formula.
    Rule(rf"{_COMMAND}(?:\[\w{{1,3}}\])?(?:\{{{_INNER}\}}){{1,2}}", Inside(_spaced)),
    Rule(_COMMAND, Inside(_spaced), "[^A-Za-z]"),
    Rule(r"\\[()\[\]]|\$\$", " "),
]
RULES = RuleMatcher(r"[$\\]", _RULES)
