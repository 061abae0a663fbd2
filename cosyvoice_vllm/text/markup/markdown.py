"""Markdown's marks, which are dropped or become pauses."""

from cosyvoice_vllm.text.omissions import Omit
from cosyvoice_vllm.text.rewriter import Rule, RuleMatcher
from cosyvoice_vllm.text.tags import PAUSE

_BULLETS = "•‣⁃◦▪●○■□◆◇"
_LINE_START = r"(?<=\n[ >]{0,12})"
_ITEM_START = r"(?<=\n[ >#*]{0,12})"
_MARK = Omit("Markdown")
_LINK_TARGET = Omit("link's target")
_TITLE = r"""(?: (?:"[^"\n]{0,200}"|'[^'\n]{0,200}'))?"""
# An address, a path, an anchor or a file's name. Other words in parentheses are an aside.
_TARGET = (
    r"(?=<|[\w%~.+-]{0,100}?(?:(?<![^!-~])[/:#]|\.[A-Za-z])"
    r"|(?:LICENSE|NOTICE|README|Makefile|Dockerfile)\))"
    rf"(?:<[^<>\n]{{1,600}}>|(?:[^()\s]|\([^()\s]{{0,80}}\)){{1,600}}+){_TITLE}"
)

_LINES = [
    # Whole lines: code fences, rules, heading underlines, a table's dashes and a link's target.
    Rule(_LINE_START + r"(?:```|~~~)[`~ ]{0,24}+[A-Za-z\d+#_-]{0,24} {0,8}", _MARK, r"\n"),
    Rule(_LINE_START + r"[-=*_|:][-=*_|: ]{2,300}", _MARK, r"\n"),
    Rule(
        rf"{_LINE_START}\[[^\]\n]{{1,40}}\]: <?(?:https?:|www\.|\.{{0,2}}/|#)\S{{0,500}}{_TITLE} ?",
        Omit("link's definition", is_words=True),
        r"\n",
    ),
    # The start of a line: headings, quotations and list items.
    Rule(_LINE_START + r"(?:#{1,6} |>|\|)", _MARK),
    Rule(_LINE_START + r"[-+*] (?:\[[ xX]\] )?", _MARK),
    Rule(_ITEM_START + r"(\d{1,2})(?:[.)]\*{0,2} |[、）])", lambda match: match[1] + PAUSE),
    Rule(_ITEM_START + r"(\d{1,2})\.", lambda match: match[1] + PAUSE, r"\p{Han}"),
]
LINES = RuleMatcher(r"(?<=\n[ >#*]{0,12})[-+=*_`~#>|:\[\d]", _LINES)

_INLINE = [
    Rule(r"\| {0,8}", _MARK, r"\n"),
    Rule(rf"[|{_BULLETS}]", ", "),
    # A link keeps its words. It loses its target, or its label if that is only a number.
    Rule(rf"\]\( ?(?:{_TARGET})? ?\)", _LINK_TARGET),
    Rule(
        r"\](?<![A-Za-z\d_\]]\[\w{1,12}\]|\[[\d ,–-]{1,40}\])\[\d{0,3}\]",
        Omit("link's label", is_words=True),
        r"[^(]",
    ),
    Rule(r"!", _MARK, r"\["),
    Rule(r"(?<=[A-Za-z\d\]])\[", " "),
    Rule(r"(?<=\n【[^】\n]{1,12})】", PAUSE),
    Rule(r"[\[\]【】`]", _MARK),
    Rule(r"\\", _MARK, r"""[*_#$%&"'.!`-]"""),
    # Emphasis, but not multiplication or the underscore inside a name.
    Rule(r"(?<=[\d)] )\*", "⋅", r" [\d(]"),
    Rule(r"(?<=[\d)])\*", "⋅", r"[\d(]"),
    Rule(r"(?<=\d)\*{3,12}", " ", r"\d"),
    Rule(r"(?<=[A-Za-z\d])_", "_", r"[A-Za-z\d]"),
    Rule(r"[*_]|~~", _MARK),
    # A true minus sign is kept only where it surely subtracts.
    Rule(r"(?<!\b[a-z]|\))−", "-", r"\S"),
]
INLINE = RuleMatcher(rf"[*_`~|\[\]\\−【】{_BULLETS}]|!(?<=[\n (\[]!)", _INLINE)
