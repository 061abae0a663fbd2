"""Finds the text of HTML and XHTML documents, without their notes and page numbers."""

import html
import posixpath
import re
from collections.abc import Mapping
from urllib.parse import unquote

from lxml import etree

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.parts import Block, Details, Kind
from cosyvoice_vllm.narration.books.plain_text import read_preformatted

Element = etree._Element
Place = tuple[str, str]  # a document's name, and an id in it or ""


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_BLOCKS = _names(
    "address article aside blockquote body caption center dd details div dl dt figcaption figure "
    "footer h1 h2 h3 h4 h5 h6 header hgroup hr li main ol p pre section summary table tr ul"
)
_UNSPOKEN_TAGS = _names(
    "head title script style template noscript nav svg rt rp del audio video object iframe "
    "button select textarea annotation annotation-xml"
)
# From epub:type, ARIA roles and class names, without their hyphens.
_UNSPOKEN = _names(
    "noteref footnote footnotes endnote endnotes rearnote rearnotes backlink pagebreak pagelist "
    "pagenum pagenumber pageno xebookmakerpageno linenum lnum fnanchor footnoteref "
    "footnotereference sidenote pgboilerplate transnote msofootnotereference msofootnotetext "
    "msocommentreference msocommenttext sdfootnoteanc sdfootnote mweditsection"
)
_UNSPOKEN_TYPES = _names("note annotation annoref comment navigation banner contentinfo")
_MATTER_TYPES = _names(
    "frontmatter cover titlepage halftitlepage copyrightpage imprint dedication toc landmarks loi "
    "lot colophon index seriespage othercredits"
)
_BODY_TYPES = _names("bodymatter chapter preface foreword introduction prologue")
_SCENE_BREAKS = _names("scenebreak sectionbreak spacebreak")
_STANZAS = _names("stanza linegroup lg")
_ITEMS = _names("li dt dd tr")
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_SIGN = r"\d{1,4}|[*†‡§]{1,3}|[a-z]|[①-⑳]|注\d*"
_RAISED_MARK = re.compile(rf"[\[(（〔]?(?:{_SIGN})[\])）〕]?", re.IGNORECASE)
_LEVEL_MARK = re.compile(rf"[\[(（〔](?:{_SIGN})[\])）〕]|[*†‡①-⑳]{{1,3}}", re.IGNORECASE)


def parse_html(text: str, name: str) -> Element:
    """XHTML is read as HTML too, which knows `&nbsp;` and forgives what books get wrong."""
    parser = etree.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True
    )
    root = etree.fromstring(text.encode(), parser)
    for error in parser.error_log:
        if error.level_name == "FATAL" and text.strip():
            raise InvalidRequestError(f"{name}, line {error.line}: {error.message.strip()}")
    return etree.Element("html") if root is None else root


def text_of(element: Element | None) -> str:
    return "" if element is None else signs.tidy("".join(map(str, element.itertext())))


def types_of(element: Element) -> set[str]:
    written = f"{element.get('epub:type', '')} {element.get('role', '')}".lower()
    return {name.removeprefix("doc-").replace("-", "") for name in written.split()}


def resolve(href: str, document: str) -> Place:
    """Where a link in `document` leads."""
    path, _, fragment = href.partition("#")
    path = posixpath.join(posixpath.dirname(document), unquote(path)) if path else document
    return posixpath.normpath(path).lstrip("/"), unquote(fragment)


def details_of(root: Element) -> Details:
    meta = {tag.get("name", "").lower(): tag.get("content", "") for tag in root.iter("meta")}
    return Details(
        title=signs.tidy(meta.get("dc.title", "")) or text_of(root.find("head/title")),
        author=signs.tidy(meta.get("author") or meta.get("dc.creator", "")),
        language=root.get("lang", ""),
    )


class HtmlReader:
    """Reads a book's documents in order, since a note may lie in a later one than its mark."""

    def __init__(self, chapters: Mapping[Place, str] | None = None) -> None:
        self.blocks: list[Block] = []
        self._chapters = dict(chapters or {})
        self._notes: set[Place] = set()
        self._name = ""
        self._pieces: list[str] = []
        self._open: list[tuple[Element, str]] = []  # with the kind of matter that each lies in
        self._is_only_links = True
        self._is_note = False

    def read(self, root: Element, name: str, matter: str = "") -> None:
        """`matter` names what the whole document is, unless its markup says otherwise."""
        self._name = name
        self._open = [(root, matter)]
        self._find_lost_chapters(root)
        self._arrive("")
        walk = etree.iterwalk(root, events=("start", "end"))
        for event, element in walk:
            if event == "end":
                self._end(element)
            elif self._is_unspoken(element):
                walk.skip_subtree()
                for inner in element.iter():
                    self._arrive_at(inner)
            else:
                self._start(element)
        self._flush()

    def _find_lost_chapters(self, root: Element) -> None:
        """An entry of the contents whose anchor is missing stands for the document's start."""
        ids = {element.get(key) for element in root.iter() for key in ("id", "name")} | {""}
        for name, fragment in list(self._chapters):
            if name == self._name and fragment not in ids:
                self._chapters.setdefault((name, ""), self._chapters.pop((name, fragment)))

    def _start(self, element: Element) -> None:
        self._part_at(element)
        types = types_of(element)
        matter = self._open[-1][1]
        if types & _BODY_TYPES:
            matter = ""
        elif kinds := types & _MATTER_TYPES:
            matter = min(kinds - {"frontmatter"}, default="front matter")
        self._open.append((element, matter))
        self._arrive_at(element)
        if element.tag == "hr" or _classes(element) & _SCENE_BREAKS:
            self.blocks.append(Block(Kind.SCENE_BREAK))
        elif element.tag == "br":
            self._break_line()
        elif element.tag in ("td", "th") and "".join(self._pieces[-3:]).strip():
            self._pieces.append(", ")
        elif element.tag == "break":
            self._pieces.append(f' <break time="{html.escape(element.get("time", "500ms"))}"/> ')
        elif element.tag == "img" and re.fullmatch('[“‘"]?[A-Z]', element.get("alt", "")):
            self._add(element.get("alt"))  # an initial that is a picture
        self._add(element.text)

    def _end(self, element: Element) -> None:
        if self._open[-1][0] is element:
            self._part_at(element)
            self._open.pop()
        self._add(element.tail)

    def _part_at(self, element: Element) -> None:
        """A block begins or ends a paragraph, but in a stanza only a line."""
        if element.tag in _BLOCKS:
            parent = element.getparent()
            if element.tag in ("p", "div") and parent is not None and _classes(parent) & _STANZAS:
                self._pieces.append("\n")
            else:
                self._flush()

    def _add(self, text: str | None) -> None:
        if text:
            self._pieces.append(text)
            if self._is_only_links and any(map(str.isalpha, text)):
                self._is_only_links = any(_is_inner_link(outer) for outer, _ in self._open)

    def _break_line(self) -> None:
        """Two in a row end a paragraph, outside a heading."""
        last = next((piece for piece in self._pieces[:-4:-1] if piece.strip(" \t\r\n")), "")
        if last == "\v" and not self._heading_level():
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
            self.blocks.append(Block(Kind.CHAPTER, self._chapters.pop(place)))
        elif fragment and place in self._notes:
            self._is_note |= not any(map(str.isalpha, "".join(self._pieces[:9])))

    def _is_unspoken(self, element: Element) -> bool:
        if _is_note_mark(element):
            target = resolve(element.get("href", ""), self._name)
            self._notes.add(target)
            return True
        types = types_of(element)
        return bool(
            element.tag in _UNSPOKEN_TAGS
            or (types | _classes(element)) & _UNSPOKEN
            or types & _UNSPOKEN_TYPES
            or element.get("hidden") is not None
            or _HIDDEN.search(element.get("style", ""))
            or self._is_raised_mark(element)
        ) and not _wraps_text(element, types)

    def _is_raised_mark(self, element: Element) -> bool:
        """A raised number after punctuation or a whole word is a note's, and no power."""
        if element.tag != "sup" or len(element) or not self._pieces:
            return False
        is_mark = re.fullmatch(r"\[?(?:\d{1,3}|[*†‡])\]?", text_of(element))
        return bool(
            is_mark and re.search(r"(?:[.,;:!?”’\"。，]|[^\W\d]{3})$", self._pieces[-1][-3:])
        )

    def _heading_level(self) -> int:
        return max((_HEADINGS.get(element.tag, 0) for element, _ in self._open), default=0)

    def _flush(self) -> None:
        text = "".join(self._pieces).replace("\v", "\n")
        self._pieces.clear()
        is_only_links = self._is_only_links
        self._is_only_links = True
        if not text.strip():
            return
        is_note = self._is_note
        self._is_note = False
        matter = self._open[-1][1] if self._open else ""
        if level := self._heading_level():
            self.blocks.append(Block(Kind.HEADING, signs.tidy(text), level, matter))
        elif any(element.tag == "pre" for element, _ in self._open):
            self.blocks += (
                Block(Kind.PARAGRAPH, own, 0, matter) for own in read_preformatted(text)
            )
        elif not (is_note or (is_only_links and any(map(str.isalpha, text)))):
            is_item = any(element.tag in _ITEMS for element, _ in self._open[-2:])
            self.blocks.append(Block(Kind.PARAGRAPH, signs.tidy(text), 0, matter, is_item))


def _classes(element: Element) -> set[str]:
    return set(re.sub("[-_]", "", element.get("class", "")).lower().split())


def _wraps_text(element: Element, types: set[str]) -> bool:
    """Whether the class `pagebreak` only starts a new page, at a heading or a paragraph."""
    is_page_start = _classes(element) & _UNSPOKEN == {"pagebreak"} and "pagebreak" not in types
    return is_page_start and not signs.is_page_number(text_of(element))


def _is_inner_link(element: Element) -> bool:
    href = element.get("href") if element.tag == "a" else None
    return href is not None and ":" not in href.partition("#")[0]


def _is_note_mark(element: Element) -> bool:
    if not (_is_inner_link(element) and "#" in element.get("href", "")):
        return False
    parent = element.getparent()
    is_raised = element.find(".//sup") is not None or (parent is not None and parent.tag == "sup")
    pattern = _RAISED_MARK if is_raised else _LEVEL_MARK
    return "noteref" in types_of(element) or pattern.fullmatch(text_of(element)) is not None
