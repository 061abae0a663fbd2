"""Finds the text of HTML and XHTML documents. Notes and hidden text go on the record."""

import html
import posixpath
import re
from dataclasses import dataclass, replace
from itertools import islice
from urllib.parse import unquote

from lxml import etree

from cosyvoice_vllm.narration.books import html_source, signs
from cosyvoice_vllm.narration.books.html_source import Element, is_hidden, is_raised
from cosyvoice_vllm.narration.books.parts import Block, Book, Kind
from cosyvoice_vllm.narration.books.plain_text import read_preformatted
from cosyvoice_vllm.narration.record import Place

Target = tuple[str, str]  # of a link: a document's name, and an id in it or ""


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_BLOCKS = _names(
    "address article aside blockquote body caption center dd details div dl dt figcaption figure "
    "footer h1 h2 h3 h4 h5 h6 header hgroup hr li main ol p pre section summary table tr ul "
    "text"
)


def _rules(names_by_rule: dict[str, str]) -> dict[str, str]:
    return {name: rule for rule, names in names_by_rule.items() for name in names.split()}


_MARKUP = "markup"  # the rule for code and metadata, which are no text to record
_RULE_BY_TAG = _rules(
    {
        _MARKUP: "title script style annotation annotation-xml metadata",
        "navigation or form": "nav button select textarea",
        "ruby": "rt rp",
        "deleted text": "del",
        "hidden text": "template noscript audio video iframe desc",
        "reasoning": "think thinking",
    }
)
# From epub:type, ARIA roles and class names, without their hyphens.
_RULE_BY_CLASS = _rules(
    {
        "note mark": "noteref backlink fnanchor footnoteref footnotereference sdfootnoteanc "
        "msofootnotereference msocommentreference",
        "note": "footnote footnotes endnote endnotes rearnote rearnotes sidenote transnote "
        "msofootnotetext msocommenttext sdfootnote",
        "page number": "pagebreak pagelist pagenum pagenumber pageno xebookmakerpageno",
        "line number": "linenum lnum",
        "Project Gutenberg's notice": "pgboilerplate",
        "navigation or form": "mweditsection",
    }
)
_RULE_BY_TYPE = _RULE_BY_CLASS | _rules(
    {"note": "annotation annoref comment", "navigation or form": "navigation banner contentinfo"}
)
_MATTER_TYPES = _names(
    "cover titlepage halftitlepage copyrightpage imprint dedication toc landmarks loi lot colophon "
    "index seriespage othercredits"
)
_BODY_TYPES = _names("bodymatter chapter preface foreword introduction prologue")
_SCENE_BREAKS = _names("scenebreak sectionbreak spacebreak")
_STANZAS = _names("stanza linegroup lg")
_ITEMS = _names("li dt dd tr")
_MAX_MARK_ELEMENTS = 8  # within a note's mark or an exponent
_RAISE = str.maketrans("0123456789-−–+", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻⁻⁺")
_GLYPH_CLASS = re.compile("gaiji|glyph|char|dropcap|initial|inline|rare", re.IGNORECASE)
_NO_GLYPH = re.compile(
    r"(?i:image|img|picture|icon|logo|alt).*|.*\.\w{3,4}|[插配]?[图圖]片?|注释?|封面"
)
_EXPONENT = re.compile(r"[-−+.\d]*[bcf-zA-Z]?[-−+./\d]*")
_SIGN = r"\d{1,4}|[*†‡§]{1,3}|[a-z]|[①-⑳]|注\d*"
_RAISED_MARK = re.compile(rf"[\[(（〔]?(?:{_SIGN})[\])）〕]?", re.IGNORECASE)
_LEVEL_MARK = re.compile(rf"[\[(（〔](?:{_SIGN})[\])）〕]|[*†‡①-⑳]{{1,3}}", re.IGNORECASE)


@dataclass(frozen=True)
class _Context:
    """An open element, and what it takes over from those around it."""

    element: Element
    matter: str
    heading_level: int = 0
    is_preformatted: bool = False
    is_link: bool = False


def text_of(element: Element | None) -> str:
    return "" if element is None else signs.tidy(str(element.xpath("string()")))


def types_of(element: Element) -> set[str]:
    written = f"{element.get('epub:type', '')} {element.get('role', '')}".lower()
    return {name.removeprefix("doc-").replace("-", "") for name in written.split()}


def resolve(href: str, document: str) -> Target:
    """Return where a link in `document` leads."""
    path, _, fragment = href.partition("#")
    path = posixpath.join(posixpath.dirname(document), unquote(path)) if path else document
    return posixpath.normpath(path).lstrip("/"), unquote(fragment)


def read_html(
    book: Book, text: str, naming: str = "line {line}", *, is_rendered: bool = False
) -> None:
    """Read a book that is one document. The options are those of `HtmlReader`."""
    root = html_source.parse_html(text, str(book.path))
    html_source.apply_styles(root)
    HtmlReader(book, naming, {}, is_rendered=is_rendered).read(root, book.path.name)
    meta = {tag.get("name", "").lower(): tag.get("content", "") for tag in root.iter("meta")}
    book.title = signs.tidy(meta.get("dc.title", "")) or text_of(root.find("head/title"))
    book.author = signs.tidy(meta.get("author") or meta.get("dc.creator", ""))
    book.language = root.get("lang", "")


class HtmlReader:
    """Reads a book's documents in order, since a note may lie in a later one than its mark."""

    def __init__(
        self, book: Book, naming: str, chapters: dict[Target, str], *, is_rendered: bool = False
    ) -> None:
        """`naming` is a place's pattern. Rendered HTML has its source's lines in `data-line`."""
        self._blocks = book.blocks
        self._record = book.record
        self._naming = naming
        self._is_rendered = is_rendered
        self._chapters = chapters
        self._notes: set[Target] = set()
        self._name = ""
        self._number = 0  # of the document
        self._line = 1
        self._start_place = Place()  # of the open paragraph
        self._pieces: list[str] = []
        self._open: list[_Context] = []
        self._is_only_links = True
        self._has_words = False
        self._is_note = False

    def read(self, root: Element, name: str, matter: str = "") -> None:
        """Add a document's blocks. `matter` names what it all is, unless its markup differs."""
        self._name = name
        self._number += not self._is_rendered
        self._open = [_Context(etree.Element("document"), matter)]
        self._find_lost_chapters(root)
        self._arrive("")
        walk = etree.iterwalk(root, events=("start", "end", "comment"))
        for event, element in walk:
            if event == "end":
                self._end(element)
                continue
            line = element.get("data-line", "") if self._is_rendered else str(element.sourceline)
            self._line = int(line) if line and line.isdecimal() else self._line
            if event == "comment":
                if not (element.text or "?").startswith("?"):  # as XML's declaration does
                    self._record.add(self._place, "comment", element.text or "")
                self._add(element.tail)
            elif rule := self._rule_for(element):
                walk.skip_subtree()
                self._leave_out(element, rule)
            elif (raised := self._raised_text(element)) is not None:
                walk.skip_subtree()
                self._arrive_at(element)
                self._add(raised)
            else:
                self._start(element)
        self._flush()

    @property
    def _place(self) -> Place:
        name = self._naming.format(name=self._name, line=self._line)
        return Place(self._number, self._line, name)

    def _leave_out(self, element: Element, rule: str) -> None:
        for inner in element.iter(etree.Element):
            self._arrive_at(inner)
        is_in_body = element.tag == "title" and self._open[-1].element.tag != "head"
        if rule != _MARKUP or is_in_body:
            self._record.add(self._place, rule, " ".join(map(str, element.itertext())))
        self._is_note &= rule != "note"  # its anchor has been used up

    def _find_lost_chapters(self, root: Element) -> None:
        """Move an entry of the contents whose anchor is missing to the document's start."""
        ids = {element.get(key) for element in root.iter() for key in ("id", "name")} | {""}
        for name, fragment in list(self._chapters):
            if name == self._name and fragment not in ids:
                self._chapters.setdefault((name, ""), self._chapters.pop((name, fragment)))

    def _start(self, element: Element) -> None:
        self._part_at(element)
        types = types_of(element)
        outer = self._open[-1]
        matter = "" if types & _BODY_TYPES else min(types & _MATTER_TYPES, default=outer.matter)
        context = _Context(
            element,
            matter,
            heading_level=_HEADINGS.get(element.tag, outer.heading_level),
            is_preformatted=outer.is_preformatted or element.tag == "pre",
            is_link=outer.is_link or _is_inner_link(element),
        )
        self._open.append(context)
        self._arrive_at(element)
        if element.tag == "hr" or _classes(element) & _SCENE_BREAKS:
            self._blocks.append(Block(Kind.SCENE_BREAK))
        elif element.tag == "br":
            self._break_line()
        elif element.tag in ("td", "th") and self._text_before.strip():
            self._pieces.append(", ")
        elif element.tag == "break":
            self._pieces.append(f' <break time="{html.escape(element.get("time", "500ms"))}"/> ')
        elif element.tag == "img":
            self._add_picture(element)
        elif element.tag == "sub" and self._text_before[-1:].isdigit():
            self._add(" ")
        elif self._is_rendered and element.get("data-number"):
            self._add(f"{element.get('data-number')}. ")
        self._add(element.text)
        if element.tag == "sub" and (element.tail or "")[:1].isdigit():
            self._add(" ")

    def _add_picture(self, picture: Element) -> None:
        """Speak a picture that stands for a character or a heading. Others are only described."""
        text = signs.tidy(picture.get("alt") or picture.get("title", ""))
        goes_on = bool((picture.tail or "").strip())
        is_inline = self._has_words or goes_on
        is_glyph = len(text.lstrip('“‘"')) == 1 or _GLYPH_CLASS.search(picture.get("class", ""))
        is_word = is_inline and len(text) <= (12 if self._has_words and goes_on else 2)
        is_heading = self._open[-1].heading_level and not is_inline and signs.heading_label(text)
        if text and not _NO_GLYPH.fullmatch(text) and (is_glyph or is_word or is_heading):
            self._add(text)
        elif text or (self._has_words and goes_on):
            self._record.add(self._place, "picture", text or picture.get("src", "")[:100])

    def _raised_text(self, element: Element) -> str | None:
        """Return a superscript in a form that keeps it apart from its base, or None for others."""
        is_superscript = is_raised(element) or _classes(element) & {"sup", "super", "superscript"}
        if not (is_superscript and _is_small(element)) or element.find(".//a[@href]") is not None:
            return None
        text = text_of(element)
        if (element.tail or "").startswith(("/", "⁄")):
            return f" {text}"  # a fraction's numerator
        if re.fullmatch(r"\d\d", text) and re.search(r"[$€£¥]\d+$", self._text_before):
            return f".{text}"  # the cents of a price
        if re.fullmatch(r"[-−–+]?[0-9]+", text):
            return text.translate(_RAISE)
        if self._text_before[-1:].isalnum() and _EXPONENT.fullmatch(text):
            return f"^{text}" if len(text) == 1 else f"^({text})" if text else ""
        return None

    @property
    def _text_before(self) -> str:
        """The open paragraph's last few characters."""
        return "".join(piece[-12:] for piece in self._pieces[-3:])

    def _end(self, element: Element) -> None:
        if self._open[-1].element is element:
            self._part_at(element)
            self._open.pop()
        self._add(element.tail)

    def _part_at(self, element: Element) -> None:
        """End the open paragraph at a block element's edge, or in a stanza only the line."""
        if element.tag in _BLOCKS:
            parent = element.getparent()
            if element.tag in ("p", "div") and parent is not None and _classes(parent) & _STANZAS:
                self._pieces.append("\n")
            else:
                self._flush()

    def _add(self, text: str | None) -> None:
        if text:
            self._pieces.append(text)
            if signs.has_words(text):
                self._start_place = self._start_place if self._has_words else self._place
                self._has_words = True
                self._is_only_links &= self._open[-1].is_link or not any(map(str.isalpha, text))

    def _break_line(self) -> None:
        """Add a <br>. Two in a row end a paragraph, outside a heading."""
        if self._text_before.rstrip(" \t\r\n").endswith("\v") and not self._open[-1].heading_level:
            self._flush()
        else:
            self._pieces.append("\v")

    def _arrive_at(self, element: Element) -> None:
        for key in ("id", "name") if element.tag == "a" else ("id",):
            if fragment := element.get(key):
                self._arrive(fragment)

    def _arrive(self, fragment: str) -> None:
        place = self._name, fragment
        if place in self._chapters:
            self._blocks.append(Block(Kind.CHAPTER, self._chapters.pop(place)))
        elif fragment and place in self._notes:
            self._is_note |= not any(map(str.isalpha, "".join(self._pieces[:9])))

    def _rule_for(self, element: Element) -> str:
        """Return the rule by which the element is not spoken, or ""."""
        if self._is_note_mark(element):
            self._notes.add(resolve(element.get("href", ""), self._name))
            return "note mark"
        if is_hidden(element):
            return "hidden text"
        if _wraps_text(element, types_of(element)):
            return ""
        rules = [
            _RULE_BY_TAG.get(element.tag),
            *map(_RULE_BY_TYPE.get, sorted(types_of(element))),
            *map(_RULE_BY_CLASS.get, sorted(_classes(element))),
        ]
        return next(filter(None, rules), "")

    def _is_note_mark(self, element: Element) -> bool:
        """Whether it links to a note. In "turn to [12]", the link is a word of the sentence."""
        if not (_is_inner_link(element) and "#" in element.get("href", "") and _is_small(element)):
            return False
        if "noteref" in types_of(element):
            return True
        if any(map(is_raised, [*element.iter(etree.Element), self._open[-1].element])):
            return _RAISED_MARK.fullmatch(text_of(element)) is not None
        is_word = re.search(r"\b(?:to|see|at|in|and|or) $", self._text_before)
        return not is_word and _LEVEL_MARK.fullmatch(text_of(element)) is not None

    def _flush(self) -> None:
        text = "".join(self._pieces).replace("\v", "\n").strip()
        context = self._open[-1]
        block = Block(Kind.PARAGRAPH, text, matter=context.matter, place=self._start_place)
        if self._is_note and self._has_words and not context.heading_level:
            self._record.add(block.place, "note", text)
        elif text and context.heading_level:
            self._blocks.append(replace(block, kind=Kind.HEADING, level=context.heading_level))
        elif text and context.is_preformatted:
            self._blocks += (replace(block, text=own) for own in read_preformatted(text))
        elif text:
            is_link = self._is_only_links and any(map(str.isalpha, text))
            is_item = is_link or any(own.element.tag in _ITEMS for own in self._open[-2:])
            self._blocks.append(replace(block, is_item=is_item, is_link=is_link))
        self._is_note &= not self._has_words
        self._pieces.clear()
        self._is_only_links = True
        self._has_words = False


def _classes(element: Element) -> set[str]:
    return set(re.sub("[-_]", "", element.get("class", "")).lower().split())


def _wraps_text(element: Element, types: set[str]) -> bool:
    """Whether the class `pagebreak` only starts a new page, at a heading or a paragraph."""
    is_page_start = _classes(element) & _RULE_BY_CLASS.keys() == {"pagebreak"} and not types
    return is_page_start and not (_is_small(element) and signs.is_page_number(text_of(element)))


def _is_inner_link(element: Element) -> bool:
    href = element.get("href") if element.tag == "a" else None
    return href is not None and ":" not in href.partition("#")[0]


def _is_small(element: Element) -> bool:
    """Whether it has few descendants. Taking the text of nested large ones costs their square."""
    return next(islice(element.iter(), _MAX_MARK_ELEMENTS, None), None) is None
