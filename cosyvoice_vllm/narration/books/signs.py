"""How headings, notes, page numbers and front matter are written."""

import re

from cosyvoice_vllm.batch.wrapping import ends_sentence

_NUMBER_WORD = (
    "(?:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven"
    "|eigh|nine)teen(?:th)?|(?:twen|thir|for|fif|six|seven|eigh|nine)(?:ty|tieth)|hundred|first"
    "|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|eleventh|twelfth|last|premier)"
)
_ROMAN = "(?=[ivxlc])c{0,3}(?:xc|xl|l?x{0,3})(?:ix|iv|v?i{0,3})"
_NUMBER = rf"(?:\d{{1,4}}|{_ROMAN}|(?:the )?{_NUMBER_WORD}(?:[- ]{_NUMBER_WORD}){{0,2}})"
_DIVISION = (
    "chapter|part|book|volume|letter|stave|canto|act|kapitel|teil|chapitre|partie|livre"
    "|cap[ií]tulo|capitolo|parte|libro|глава|часть"
)
_OWN_PART = r"pr[oó]log(?:ue|o)?|[eé]p[ií]log(?:ue|o)?|preface|foreword|introduction|afterword"
_HAN_NUMBER = r"[\d零〇一二三四五六七八九十百千两]{1,8}"
_CHAPTER = re.compile(
    rf"(?:{_DIVISION}) {_NUMBER}(?!\w)(?=$|\s*[.:—–-]| (?-i:[^a-zа-я]))"
    rf"|(?:{_OWN_PART}|пролог|эпилог)(?=\.?$|\s*[:—–])"
    rf"|第 ?{_HAN_NUMBER} ?(?:章|[回卷部节節篇話话幕](?!\w))|제 ?\d{{1,4}} ?[장부화](?!\w)"
    r"|(?:序章|序言|楔子|引子|尾声|尾聲|后记|後記|プロローグ|エピローグ)(?!\w)",
    re.IGNORECASE,
)
_BARE_NUMBER = re.compile(
    rf"(?:\d{{1,3}}|(?-i:(?=[IVXLC])){_ROMAN}|[一二三四五六七八九十]{{1,3}})\.?", re.I
)
_NUMBERED_TITLE = re.compile(r"(?:[A-Z]+ )?(?:[IVXLC]{1,8}|\d{1,3})[.:](?= .{1,90}$)")
_PAGE_NUMBER = re.compile(
    r"\d{1,3}|[-–—\[] ?\d{1,4} ?[-–—\]]"
    r"|(?:page|pg?\.) ?\d{1,4}(?: (?:of|/) \d{1,4})?|第 ?\d+ ?[页頁]",
    re.IGNORECASE,
)
_ASIDE = re.compile(
    r"\s?\[(?:(?:Footnote|Illustration|Sidenote|Transcriber)(?:[^\[\]]|\[[^\[\]]{0,80}\]){0,5000}+"
    r"|(?:Pg|Page|p\.) ?[\divxlc]{1,6})\]"
)
NOTE_MARK = re.compile(r"\s?\[\^?(\d{1,3}|[A-Z*†‡])\]|(?<=[.,;:!?”’\"])([⁰¹²³⁴-⁹]{1,3})")
_CUT_WIDE_TEXT = re.compile(
    r"(?<=[\u3001-\u9fff\uff00-\uffef])[ \t]*\n\s*(?=[\u3001-\u9fff\uff00-\uffef])"
)
# A hyphen or a dash at a line's end takes no space after it.
_CUT_WORD = re.compile(r"(?:(?<=\w[-—])|(?<=--)|(?<=\xad))\n\s*+(?=\w)")
_INVISIBLE = re.compile("[\xad\u200b\u2060]")

CONTENTS_TITLE = re.compile(
    r"(?:table of |brief )?contents|toc|(?:list of )?illustrations|目\s*[录錄次]|목차|차례"
    r"|inhalt(?:sverzeichnis)?|table des matières|sommaire|índice|indice|содержание|оглавление",
    re.IGNORECASE,
)
FRONT_TITLE = re.compile(
    r"(?:front )?cover(?: page)?|(?:half[- ]?)?title[- ]?(?:page)?|dedication|epigraph|imprint"
    r"|front ?matter|frontispiece|praise for .*|封面|扉页|表紙",
    re.IGNORECASE,
)
OUTER_TITLE = re.compile(
    r"(?:un)?copyright(?: page| notice)?|colophon|also by .*|(?:foot|end) ?notes"
    r"|(?:original )?transcriber.?s notes?|.*project gutenberg.*|版权(?:信息|页)?|奥付|注释|脚注",
    re.IGNORECASE,
)
BACK_TITLE = re.compile("notes|index", re.IGNORECASE)
OWN_PART = re.compile(rf"\b(?:{_OWN_PART})\b", re.IGNORECASE)
PART = re.compile(r"(?:part|book|volume|teil|livre|libro|часть)|.*[卷部篇부]$")  # of a label
LEGAL = re.compile(
    r"©|\b(?:copyright|ISBN|trademarks?|publishers?|permission|fictitious(?:ly)?)\b|版权", re.I
)
IMPRINT = re.compile(
    r"©|^copyright\b|all rights reserved|\bISBN\b|^(?:(?:first )?published|produced|printed"
    r"|translated|illustrated|edited|e-?text prepared) (?:by|in)\b|^by (?-i:[A-Z])[^,]{0,40}$"
    r"|^(?:title|author)\s*:|^作者|版权所有",
    re.IGNORECASE,
)


def tidy(text: str) -> str:
    """One line, without the page numbers and asides that transcribers put in brackets."""
    text = _INVISIBLE.sub("", _CUT_WORD.sub("", without_asides(text)))
    return " ".join(_CUT_WIDE_TEXT.sub("", text).split())


def without_asides(text: str) -> str:
    return _ASIDE.sub("", text)


def has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def chapter_label(text: str) -> str:
    """The start of a chapter's heading, such as "chapter iv". Empty for any other text."""
    match = _CHAPTER.match(text)
    return match[0].casefold() if match else ""


def is_bare_number(text: str) -> bool:
    return _BARE_NUMBER.fullmatch(text) is not None


def opening_number(text: str) -> str:
    """The number of a heading such as "IV" or "4. Rain". Empty for any other text."""
    first, _, rest = text.partition(" ")
    return first if is_bare_number(first.rstrip(":")) and (not rest or first[-1] in ".:") else ""


def numbered_title(text: str) -> str:
    """The start of a title such as "IV. Rain" or "STORY 4. RAIN." Empty for any other text."""
    match = _NUMBERED_TITLE.match(text)
    return match[0] if match and (text.isupper() or not ends_sentence(text)) else ""


def is_page_number(text: str) -> bool:
    return _PAGE_NUMBER.fullmatch(text) is not None


def is_prose(text: str) -> bool:
    """Whether a paragraph is running text, and no line of a title page or a table of contents."""
    is_entry = chapter_label(text) or opening_number(text)
    if len(text) > 200:
        return not is_entry
    return ends_sentence(text) and not (is_entry or text.isupper() or IMPRINT.search(text))
