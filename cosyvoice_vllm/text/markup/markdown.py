"""Markdown's marks, which are dropped or become pauses."""

from cosyvoice_vllm.text.phonemes import PHONEME
from cosyvoice_vllm.text.rewriter import Rule, RuleMatcher
from cosyvoice_vllm.text.tags import PAUSE

_BULLETS = "•‣⁃◦▪●○■□◆◇"
_LINE_START = r"(?<=\n[ >]{0,12})"
_ITEM_START = r"(?<=\n[ >#*]{0,12})"

_LINES = [
    # Whole lines: code fences, rules, heading underlines, a table's dashes and a link's target.
    Rule(_LINE_START + r"(?:```|~~~)[\w+#`~ -]{0,24}", "", r"\n"),
    Rule(_LINE_START + r"[-=*_|:][-=*_|: ]{2,300}", "", r"\n"),
    Rule(_LINE_START + r"\[[^\]\n]{1,40}\]: <?(?:https?:|www\.|\.{0,2}/|#)[^\n]{0,500}", "", r"\n"),
    # The start of a line: headings, quotations and list items.
    Rule(_LINE_START + r"(?:#{1,6} |>|\|)", ""),
    Rule(_LINE_START + r"[-+*] (?:\[[ xX]\] )?", ""),
    Rule(_ITEM_START + r"(\d{1,2})(?:[.)]\*{0,2} |[、）])", lambda match: match[1] + PAUSE),
    Rule(_ITEM_START + r"(\d{1,2})\.", lambda match: match[1] + PAUSE, r"\p{Han}"),
]
LINES = RuleMatcher(r"(?<=\n[ >#*]{0,12})[-+=*_`~#>|:\[\d]", _LINES)

_INLINE = [
    Rule(r"\| {0,8}", "", r"\n"),
    Rule(rf"[|{_BULLETS}]", ", "),
    # A link keeps its words and loses its target or its label. In a[i][j], j is no label.
    Rule(r"\]\((?:[^()\n]|\([^()\n]{0,80}\)){0,600}\)", ""),
    Rule(rf"\](?<![A-Za-z\d_\]]\[\w{{1,12}}\]|{PHONEME})\[[^\[\]\n]{{0,40}}\]", "", r"[^(]"),
    Rule(r"!", "", r"\["),
    Rule(r"(?<=[A-Za-z\d\]])\[", " "),
    Rule(r"(?<=\n【[^】\n]{1,12})】", PAUSE),
    Rule(r"[\[\]【】`]", ""),
    Rule(r"\\", "", r"""[*_#$%&"'.!`-]"""),
    # Emphasis, but not multiplication or the underscore inside a name.
    Rule(r"(?<=[\d)] )\*", "⋅", r" [\d(]"),
    Rule(r"(?<=[\d)])\*", "⋅", r"[\d(]"),
    Rule(r"(?<=\d)\*{3,12}", " ", r"\d"),
    Rule(r"(?<=[A-Za-z\d])_", "_", r"[A-Za-z\d]"),
    Rule(r"[*_]|~~", ""),
    # A true minus sign is kept only where it surely subtracts.
    Rule(r"(?<!\b[a-z]|\))−", "-", r"\S"),
]
INLINE = RuleMatcher(rf"[*_`~|\[\]\\−【】{_BULLETS}]|!(?<=[\n (\[]!)", _INLINE)
