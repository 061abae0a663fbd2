"""How headings, notes, page numbers and front matter are written."""

import re
import unicodedata

from cosyvoice_vllm.batch.wrapping import columns, ends_sentence

_MAX_HEADING_COLUMNS = 100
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
_HAN_NUMBER = r"[\d零〇○一二三四五六七八九十百千万两兩廿卅壹贰貳叁參肆伍陆陸柒捌玖拾佰仟]{1,8}"
_HAN_UNIT = "[章回卷部节節篇話话幕集折讲講课課夜]"
_HAN_OWN_PART = (
    "[自代原总總]序|译者序|序(?: ?[章言幕曲])?|前 ?言|引 ?[言子]|[导導绪緒]言|楔 ?子|写在前面"
    "|尾 ?[声聲]|[终終]章|[后後] ?[记記]|跋|[结結][语語]|大[结結]局|完本感言"
    "|プロローグ|エピローグ|まえがき|あとがき"
    rf"|(?:新?番外篇?|外[传傳篇]|特[别別]篇|附[录錄])(?:{_HAN_NUMBER})?"
)
_CHAPTER = re.compile(
    rf"(?:{_DIVISION}) ?(?<!\w(?=\D)){_NUMBER}(?!\w)(?=$|\s*[.:：—–-]| (?-i:[^a-zа-я]))"
    rf"|(?:{_OWN_PART}|пролог|эпилог)(?=\.?$|\s*[:—–])|제 ?\d{{1,4}} ?[장부화](?!\w)",
    re.IGNORECASE,
)
# Web novels put ornaments, or words such as 正文 and the volume's name, before the label.
HAN_CHAPTER = re.compile(
    r"[【\[（(〖《☆★◎●◆■=*—、 -]{0,12}"
    rf"(?:(?:\w{{1,12}}(?:[】\]》]\s?|\s)|\d{{1,4}}[.、]|正文[】\]]?){{1,2}}"
    rf"(?=第 ?{_HAN_NUMBER} ?{_HAN_UNIT}(?!\w))|正文\s?|第{_HAN_NUMBER}[卷部](?=第))?"
    rf"(?:第 ?(?P<number>{_HAN_NUMBER}) ?(?P<unit>{_HAN_UNIT})"
    r"(?![的是里裡]|[写讲说][的得了]|(?<=回)[合事]|(?<=[节節])[课課车]|(?<!章)[，,]|(?<=部)分\w)"
    rf"|(?:{_HAN_OWN_PART}|[卷章] ?{_HAN_NUMBER}|[上中下][篇卷部])(?![\w，,])"
    r"|番外(?![的是]|.*[。！？]))"
)
_BARE_NUMBER = re.compile(
    rf"(?:\d{{1,3}}|(?-i:(?=[IVXLC])){_ROMAN}|[一二三四五六七八九十]{{1,3}})\.?"
    r"|[(（][\d一二三四五六七八九十]{1,3}[)）]",
    re.IGNORECASE,
)
_OPENING_NUMBER = re.compile(
    rf"[-—\[(（]? ?(?:\d{{1,3}}|(?-i:(?=[IVXLC])){_ROMAN}|[一二三四五六七八九十]{{1,3}}"
    rf"|(?-i:(?=[A-Z])){_NUMBER_WORD}(?:-{_NUMBER_WORD})?(?=\.?$|[.:]))"
    r"(?:\.?$| ?[-—\])）]$|[.:] | ?[—–] ?(?=\D)|(?=(?-i: [A-Z]{2}))"
    r"|[.．、)） ](?=[\u3400-\u9fff]))",
    re.IGNORECASE,
)
_NUMBERED_TITLE = re.compile(
    r"(?:[A-Z]+ )?(?:[IVXLC]{1,8}|\d{1,3})[.:](?= .{1,90}$)"
    rf"|(?:[(（【\[]?{_HAN_NUMBER}[.．、:：)）】\] ·|｜]|\d{{1,4}})"
    r"(?= ?[\u3041-\u9fff“《「].{0,30}$)"
)
_PAGE_NUMBER = re.compile(
    r"\d{1,3}|\[ ?\d{1,3} ?\]|[-–—] ?\d{1,4} ?[-–—]"
    r"|(?:page|pg?\.) ?\d{1,4}(?: (?:of|/) \d{1,4})?|第 ?\d+ ?[页頁]",
    re.IGNORECASE,
)
_CUT_WIDE_TEXT = re.compile(
    r"(?<=[\u3001-\u9fff\uff00-\uffef])[ \t]*\n\s*(?=[\u3001-\u9fff\uff00-\uffef])"
)
# A hyphen or a dash at a line's end takes no space after it.
_CUT_WORD = re.compile(r"(?:(?<=\w[-—])|(?<=--)|(?<=\xad))\n\s*+(?=\w)")
_ANGLED = re.compile(
    r"(?<![A-Za-z0-9])<{1,2}(?!br\b|break\b)(([^\W_]\w*+)[^<>=]{0,1000})(?<![ /])>{1,2}"
)
# After the punctuation of prose, a number in brackets is a citation even without its note.
_NUMBER_IN_BRACKETS = re.compile(
    r"""(?<![.,;:!?”])(?<!\S")[\[【](\d[\d ,，、;–—-]{0,40})[\]】](?!\()"""
)
_CLOSING_TAG = re.compile(r"</(?!script|style)(\w+)", re.IGNORECASE)
_INVISIBLE = re.compile("[\xad\u200b\u2060]")

_CONTENTS_TITLE = re.compile(
    r"(?:table of |brief )?contents|toc|(?:list of )?illustrations|目\s*[录錄次]|목차|차례"
    r"|inhalt(?:sverzeichnis)?|table des matières|sommaire|índice|indice|содержание|оглавление",
    re.IGNORECASE,
)
_FRONT_TITLE = re.compile(
    r"(?:front )?cover(?: page)?|(?:half[- ]?)?title[- ]?(?:page)?|dedication|epigraph|imprint"
    r"|front ?matter|frontispiece|praise for .*|封面|扉页|书名页|献词|表紙",
    re.IGNORECASE,
)
_OUTER_TITLE = re.compile(
    r"(?:un)?copyright(?: page| notice)?|colophon|also by .*|(?:foot|end) ?notes"
    r"|(?:original )?transcriber.?s notes?|.*project gutenberg.*"
    r"|版权(?:信息|页|声明)?|奥付|注释|脚注",
    re.IGNORECASE,
)
OWN_PART = re.compile(rf"\b(?:{_OWN_PART}|{_HAN_OWN_PART})\b", re.IGNORECASE)
PART = re.compile(r"(?:part|book|volume|teil|livre|libro|часть)|.*[卷部篇부]$")  # of a label
NAVIGATION = re.compile(  # of a link's letters alone
    r"(?:(?:(?:back|return|go)to)?(?:the)?(?:next|prev|previous|back|top|home|index|contents"
    r"|tableofcontents)(?:page|chapter)?|[上下]一?[章页頁节]|返回|目[录錄次]|首页|顶部)++"
)
DETAIL = re.compile(
    r"(?:《?(?P<work>[^《》：:。，]{1,30}?)(?:》 ?| ))?"
    r"(?:(?:作 ?者|著者|(?i:^author)) ?[:：] ?(?P<author>[^。！？，]{1,40})"
    r"|(?P<writer>\w{2,8}) ?[ /]著)"
    r"|(?:(?:书名|書名|(?i:title)) ?[:：] ?《?|《)(?P<title>[^《》。]{1,80})》?"
)
_NAMES = r"(?: (?-i:[A-Z\d]\S*|the|of|and|in|by|for|an?|de|v[ao]n|&)){1,16}\.?$"
_IMPRINT = re.compile(
    r"^\W*©|© ?\d{4}|^(?:text )?copyright,? (?:©|\(c\)|\d{4}|by\b)"
    r"|(?:^|\. )all rights reserved(?! \w)"
    r"|\bISBN\W{0,3}\d|^no part (?:of this \w+ )?may be|^this (?:book )?is a work of fiction"
    rf"|^(?:(?:first )?published|printed|produced|translated|illustrated|edited) (?:by|in){_NAMES}"
    rf"|^by{_NAMES}"
    r"|^(?:produced|e-?text prepared) by [^,]{1,60}$|Distributed Proofread"
    r"|^(?:版权所有\b|图书在版编目)|^(?:出版社|出版时间|译者|责任编辑)[:：][^。！？]*$",
    re.IGNORECASE,
)


def tidy(text: str) -> str:
    """Return the text as one line, with the words that a line's end has cut made whole."""
    text = _INVISIBLE.sub("", _CUT_WORD.sub("", text))
    return " ".join(_CUT_WIDE_TEXT.sub("", text).split())


def with_literal_brackets(text: str) -> str:
    """Rewrite the likes of <Table> and [6], which the normaliser takes for a tag or a citation."""
    closed = {name.lower() for name in _CLOSING_TAG.findall(text)}
    text = _ANGLED.sub(lambda tag: tag[0] if tag[2].lower() in closed else f"“{tag[1]}”", text)
    return _NUMBER_IN_BRACKETS.sub(r'<sub alias=" \1 ">\g<0></sub>', text)


def has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def is_short(line: str) -> bool:
    return len(line) <= 4 * _MAX_HEADING_COLUMNS and columns(line.strip()) <= _MAX_HEADING_COLUMNS


def is_contents(title: str) -> bool:
    return _CONTENTS_TITLE.fullmatch(title.rstrip(".:： ")) is not None


def is_matter_title(title: str, *, is_before_text: bool = True) -> bool:
    """Whether it names front or back matter. After the text has begun, "Dedication" does not."""
    name = title.rstrip(".:： ")
    is_front = is_before_text and _FRONT_TITLE.fullmatch(name)
    return bool(is_front or _OUTER_TITLE.fullmatch(name) or is_contents(name))


def is_list_title(title: str) -> bool:
    return is_contents(title) or title.rstrip(".: ").lower() in ("footnotes", "endnotes")


def is_imprint(text: str) -> bool:
    """Whether a paragraph is a line of a title page, or a legal notice."""
    return bool(_IMPRINT.search(text) or DETAIL.fullmatch(text))


def looks_like_heading(line: str) -> bool:
    """Whether a line of plain text is written as a chapter's heading, or that of the contents."""
    is_chapter = chapter_label(line) and line[-1] not in "，,"
    return is_short(line) and not line[:1].islower() and bool(is_chapter or is_list_title(line))


def chapter_label(text: str) -> str:
    """Return the start of a chapter's heading, such as "chapter iv", or "" for any other text."""
    if match := HAN_CHAPTER.match(text):
        rest = text[match.end() :]
        may_exclaim = match["unit"] in ("章", "回") and rest[:1].isalnum() and rest[-1] in "！？!?"
        is_sentence = re.match(r"[\w，,]", rest) and ends_sentence(rest) and not may_exclaim
        return "" if is_sentence else match[0].casefold()
    match = _CHAPTER.match(text)
    return match[0].casefold() if match else ""


def heading_label(text: str) -> str:
    return chapter_label(text) or opening_number(text)


def number_of(numeral: str) -> int:
    """Return the value of an Arabic, Roman or Chinese numeral. Punctuation around it is ignored."""
    roman = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100}
    if values := [roman[letter] for letter in numeral if letter in roman]:
        pairs = zip(values, [*values[1:], 0], strict=True)
        return sum(-value if value < following else value for value, following in pairs)
    total = digits = 0
    for letter in numeral.replace("两", "二").replace("○", "〇"):
        value = int(unicodedata.numeric(letter, -1))
        if value >= 10:
            total += (digits or 1) * value
            digits = 0
        elif value >= 0:
            digits = digits * 10 + value
    return total + digits


def is_bare_number(text: str) -> bool:
    return _BARE_NUMBER.fullmatch(text) is not None


def opening_number(text: str) -> str:
    """Return the number of a heading such as "IV" or "4. Rain", or "" for any other text."""
    match = _OPENING_NUMBER.match(text)
    return match[0].rstrip() if match else ""


def numbered_title(text: str) -> str:
    """Return the start of a title such as "IV. Rain" or "STORY 4. RAIN.", or "" for other text."""
    match = _NUMBERED_TITLE.match(text)
    is_title = text.isupper() or not ends_sentence(text) or text.endswith(("？", "！"))
    return match[0] if match and is_title else ""


def is_page_number(text: str) -> bool:
    return _PAGE_NUMBER.fullmatch(text) is not None


def is_prose(text: str) -> bool:
    """Whether a paragraph is running text, and no line of a title page or a table of contents."""
    is_entry = chapter_label(text) or opening_number(text)
    if len(text) > 200:
        return not (is_entry or _IMPRINT.match(text))
    is_in_capitals = text.isupper() and columns(text) == len(text)
    return ends_sentence(text) and not (is_entry or is_in_capitals or is_imprint(text))
