"""Reads EPUB 2 and 3: the spine gives the order, and the table of contents the chapters."""

import logging
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from itertools import islice
from typing import NamedTuple

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.archive import Archive
from cosyvoice_vllm.narration.books.html_source import Element, apply_styles, is_style_sheet
from cosyvoice_vllm.narration.books.html_text import HtmlReader, Target, text_of, types_of
from cosyvoice_vllm.narration.books.parts import MAX_COVER_BYTES, Block, Book, Kind
from cosyvoice_vllm.narration.record import Place

_log = logging.getLogger(__name__)
_CHAPTER_DEPTH = 2  # deeper entries of the contents count only if they are plainly chapters
_MAX_DEPTH = 32
_ROLE = "{http://www.idpf.org/2007/opf}role"  # as EPUB 2 gives it; EPUB 3 has <meta> elements
_TEXT_TYPES = ("", "application/xhtml+xml", "application/xml", "image/svg+xml")
_MATTER = {"cover", "titlepage", "copyrightpage", "dedication", "toc", "colophon", "index", "notes"}


class _Link(NamedTuple):
    """An entry of the table of contents, or a landmark, whose `title` is its type."""

    document: str
    fragment: str
    title: str
    depth: int = 1


def read_epub(book: Book) -> None:
    """Give the book the blocks, the chapter marks and the details of its EPUB file."""
    with closing(Archive(book.path, book.encoding)) as archive:
        package = _Package(archive, book)
        is_linear = package.spine()
        archive.check_text_size([name for name in is_linear if name in archive])
        contents, landmarks = package.navigation()
        contents = [link for link in contents if link.title]
        spine = package.reading_order(list(is_linear), contents)
        contents = [link for link in contents if link.document in spine]
        aside = {name for name in is_linear if not is_linear[name]}
        aside -= {link.document for link in contents}
        matter = dict.fromkeys(aside, "outside the reading order") | _matter(contents, landmarks)
        reader = HtmlReader(book, "{name}, line {line}", _chapters(contents))
        style_sheet = cache(archive.style_sheet)
        for name in spine:
            root = archive.html(name)
            links = filter(is_style_sheet, root.iter("link"))
            sheets = (archive.locate(link.get("href", ""), name)[0] for link in links)
            apply_styles(root, map(style_sheet, sheets))
            book.blocks.append(Block(Kind.DOCUMENT))
            reader.read(root, name, matter.get(name, ""))
        package.read_details()


class _Package:
    """The OPF file, which lists the book's files and says what the book is."""

    def __init__(self, archive: Archive, book: Book) -> None:
        self._archive = archive
        self._book = book
        self._name = _package_name(archive)
        self._root = archive.xml(self._name)
        self._items = {item.get("id"): item for item in self._root.iter("{*}item")}

    def spine(self) -> dict[str, bool]:
        """Return the documents in the spine's order, with whether each is marked as linear."""
        documents: dict[str, bool] = {}
        for entry in self._root.iter("{*}itemref"):
            item = self._items.get(entry.get("idref"))
            for _ in range(_MAX_DEPTH):  # a chain of fallbacks may be a loop
                if item is not None and not _is_text(item):
                    item = self._items.get(item.get("fallback", item.get("id")))
            if item is None:
                self._leave_out(entry.get("idref", ""), "missing file")
            elif _is_text(item):
                documents.setdefault(self._file(item), entry.get("linear") != "no")
            else:
                self._leave_out(self._file(item), "file that is not text")
        return documents

    def reading_order(self, spine: list[str], contents: list[_Link]) -> dict[str, None]:
        """Add the documents that only the contents list, and take out those that are missing."""
        documents = {self._file(item) for item in self._items.values() if _is_text(item)}
        unplaced = documents - set(spine)
        previous = ""
        for name, _, title, _ in (link for link in contents if link.document in documents):
            if name not in self._archive and not signs.is_matter_title(title):
                raise self._archive.damaged(f"it lacks {name}")
            if name in unplaced:
                unplaced.remove(name)
                spine.insert(spine.index(previous) + 1 if previous else 0, name)
            previous = name
        for name in spine:
            if name not in self._archive:
                self._leave_out(name, "missing file")
        return dict.fromkeys(name for name in spine if name in self._archive)

    def navigation(self) -> tuple[list[_Link], list[_Link]]:
        """Return the table of contents and the landmarks, from EPUB 3's files or else EPUB 2's."""
        contents: list[_Link] = []
        guide = self._root.iterfind("{*}guide/{*}reference")
        landmarks = [self._link(own, self._name, own.get("type", "")) for own in guide]
        if (name := self._find("properties", "nav")) in self._archive:
            landmarks.append(_Link(name, "", "toc"))
            navs = self._archive.html(name).iter("nav")
            for nav in sorted(navs, key=lambda nav: "toc" not in types_of(nav)):
                links = nav.iterfind(".//a[@href]")
                if "landmarks" in types_of(nav):
                    landmarks += (self._link(a, name, kind) for a in links for kind in types_of(a))
                elif not (contents or types_of(nav) & {"pagelist", "loi", "lot"}):
                    contents = [self._nav_link(link, name) for link in links]
        if not contents and (name := self._find("media-type", "application/x-dtbncx+xml")):
            try:
                contents = list(self._ncx_links(name))
            except InvalidRequestError as error:
                _log.warning("Chapters are found by their headings, since %s", error)
        return contents, landmarks

    def _nav_link(self, link: Element, document: str) -> _Link:
        items = islice(link.iterancestors("li"), _MAX_DEPTH)
        depth = sum(item.find("a") is not None for item in items)
        is_unclosed = next(link.iterdescendants("a"), None) is not None
        title = signs.tidy(link.text or "") if is_unclosed else text_of(link)
        return self._link(link, document, title, depth)

    def _ncx_links(self, document: str) -> Iterator[_Link]:
        for point in self._archive.xml(document).iterfind(".//{*}navPoint"):
            if (content := point.find("{*}content")) is not None:
                depth = 1 + len(list(point.iterancestors("{*}navPoint")))
                yield self._link(content, document, text_of(point.find("{*}navLabel")), depth)

    def _link(self, element: Element, document: str, title: str, depth: int = 1) -> _Link:
        name, fragment = self._archive.locate(element.get("href", element.get("src", "")), document)
        return _Link(name, fragment, title, depth)

    def _leave_out(self, name: str, rule: str) -> None:
        self._book.record.add(Place(name=self._name), rule, name)

    def read_details(self) -> None:
        """Give the book its title, authors, language and cover."""
        roles = {
            meta.get("refines", "")[1:]: text_of(meta)
            for meta in self._root.iterfind(".//{*}meta[@property='role']")
        }
        creators = list(self._root.iterfind(".//{*}creator"))
        authors = [
            own for own in creators if own.get(_ROLE, roles.get(own.get("id", "-"), "aut")) == "aut"
        ]
        self._book.title = text_of(self._root.find(".//{*}title"))
        self._book.author = ", ".join(map(text_of, authors or creators))
        self._book.language = text_of(self._root.find(".//{*}language"))
        self._book.cover = self._cover()

    def _cover(self) -> bytes:
        name = self._find("properties", "cover-image")
        meta = self._root.find(".//{*}meta[@name='cover']")
        if not name and meta is not None and meta.get("content") in self._items:
            name = self._file(self._items[meta.get("content")])
        if name and (name not in self._archive or self._archive.size(name) > MAX_COVER_BYTES):
            _log.warning("The cover %s is missing or too large, and is left out.", name)
            return b""
        return self._archive.read(name) if name else b""

    def _find(self, attribute: str, value: str) -> str:
        items = (item for item in self._items.values() if value in item.get(attribute, "").split())
        return next(map(self._file, items), "")

    def _file(self, item: Element) -> str:
        return self._archive.locate(item.get("href", ""), self._name)[0]


def _package_name(archive: Archive) -> str:
    """Find the OPF file. The container may list a PDF before it, or be wrong or missing."""
    names = []
    if "META-INF/container.xml" in archive:
        for entry in archive.xml("META-INF/container.xml").iter("{*}rootfile"):
            if "oebps-package" in entry.get("media-type", "oebps-package"):
                names.append(archive.locate(entry.get("full-path", ""))[0])
    names += (own for own in archive.members if own.lower().endswith(".opf") and "/._" not in own)
    for name in names:
        if name in archive:
            return name
    raise archive.damaged("it has no package file")


def _is_text(item: Element) -> bool:
    kind = item.get("media-type", "")
    return kind in _TEXT_TYPES or "htm" in kind or "oeb1-document" in kind


def _chapters(contents: list[_Link]) -> dict[Target, str]:
    """Return where chapters begin, with their titles. Of two entries there, the inner one wins."""
    chapters = {}
    documents = set()
    outer: list[_Link] = []
    for link in contents:
        while outer and outer[-1].depth >= link.depth:
            outer.pop()
        if _is_chapter(link, outer, is_in_new_file=link.document not in documents):
            chapters[link.document, link.fragment] = link.title
        documents.add(link.document)
        outer.append(link)
    return chapters


def _is_chapter(link: _Link, outer: list[_Link], *, is_in_new_file: bool) -> bool:
    """Whether an entry is a chapter. One within a chapter or a numbered story is a section."""
    if signs.chapter_label(link.title):
        return True
    labels = (signs.chapter_label(own.title) for own in outer)
    if any(label and not signs.PART.match(label) for label in labels):
        return False
    is_in_story = any(signs.opening_number(own.title) for own in outer)
    return is_in_new_file or (link.depth <= _CHAPTER_DEPTH and not is_in_story)


def _matter(contents: list[_Link], landmarks: list[_Link]) -> dict[str, str]:
    """Return the documents that the landmarks call front or back matter, with what they are."""
    start = next((own.document for own in landmarks if own.title in ("text", "bodymatter")), "")
    matter = {}
    for link in landmarks:
        kind = link.title.replace("-", "")
        if kind in _MATTER and not link.fragment and link.document != start:
            matter[link.document] = kind
    for link in contents:
        is_own = signs.chapter_label(link.title) or signs.OWN_PART.search(link.title)
        if is_own or link.fragment:
            matter.pop(link.document, None)
    return matter
