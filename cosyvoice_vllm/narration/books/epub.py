"""Reads EPUB 2 and 3: the spine gives the order, and the table of contents the chapters."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.archive import Archive, open_archive
from cosyvoice_vllm.narration.books.html_source import Element, apply_styles, is_for_screen
from cosyvoice_vllm.narration.books.html_text import HtmlReader, Target, resolve, text_of, types_of
from cosyvoice_vllm.narration.books.parts import MAX_COVER_BYTES, Block, Details, Kind
from cosyvoice_vllm.narration.record import Place, Record

_log = logging.getLogger(__name__)
_CHAPTER_DEPTH = 2  # deeper entries of the contents count only if they are plainly chapters
_MAX_DEPTH = 32
_TEXT_TYPES = ("", "application/xhtml+xml", "application/xml", "image/svg+xml")
_MATTER = {"cover", "titlepage", "copyrightpage", "dedication", "toc", "colophon", "index", "notes"}


@dataclass(frozen=True)
class _Link:
    """An entry of the table of contents, or a landmark, whose `title` is its type."""

    place: Target
    title: str
    depth: int = 1


def read_epub(path: Path, encoding: str | None, record: Record) -> tuple[Details, list[Block]]:
    with open_archive(path, encoding) as archive:
        package = _Package(archive, record)
        is_linear = package.spine()
        archive.check_text_size([name for name in is_linear if name in archive])
        contents, landmarks = package.navigation()
        contents = [link for link in contents if link.title]
        spine = package.reading_order(list(is_linear), contents)
        documents = set(spine)
        contents = [link for link in contents if link.place[0] in documents]
        listed = {link.place[0] for link in contents}
        aside = {name for name in is_linear if not is_linear[name]} - listed
        matter = dict.fromkeys(aside, "outside the reading order") | _matter(contents, landmarks)
        reader = HtmlReader(record, "{name}, line {line}", _chapters(contents))
        style_sheet = cache(archive.style_sheet)
        for name in spine:
            root = archive.html(name)
            apply_styles(root, map(style_sheet, _style_sheets(root, name)))
            reader.blocks.append(Block(Kind.DOCUMENT))
            reader.read(root, name, matter.get(name, ""))
        return package.details(), reader.blocks


class _Package:
    """The OPF file, which lists the book's files and says what the book is."""

    def __init__(self, archive: Archive, record: Record) -> None:
        self._archive = archive
        self._record = record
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

    def reading_order(self, spine: list[str], contents: list[_Link]) -> list[str]:
        """Add the documents that only the contents list, and take out those that are missing."""
        documents = {self._file(item) for item in self._items.values() if _is_text(item)}
        unplaced = documents - set(spine)
        order = list(spine)
        previous = ""
        for link in contents:
            name = link.place[0]
            if name in unplaced:
                unplaced.remove(name)
                order.insert(order.index(previous) + 1 if previous else 0, name)
            if name in documents:
                previous = name
                titles = (signs.FRONT_TITLE, signs.OUTER_TITLE)
                is_matter = signs.is_contents(link.title) or any(
                    own.fullmatch(link.title) for own in titles
                )
                if name not in self._archive and not is_matter:
                    raise self._archive.damaged(f"it lacks {name}")
        for name in order:
            if name not in self._archive:
                self._leave_out(name, "missing file")
        return [name for name in order if name in self._archive]

    def navigation(self) -> tuple[list[_Link], list[_Link]]:
        """Return the table of contents and the landmarks, from EPUB 3's files or else EPUB 2's."""
        contents: list[_Link] = []
        landmarks = [
            _Link(resolve(entry.get("href", ""), self._name), entry.get("type", ""))
            for entry in self._root.iterfind("{*}guide/{*}reference")
        ]
        if (name := self._find("properties", "nav")) in self._archive:
            landmarks.append(_Link((name, ""), "toc"))
            navs = list(self._archive.html(name).iter("nav"))
            for nav in sorted(navs, key=lambda nav: "toc" not in types_of(nav)):
                if "landmarks" in types_of(nav):
                    landmarks += _landmarks(nav, name)
                elif not (contents or types_of(nav) & {"pagelist", "loi", "lot"}):
                    contents = list(_nav_links(nav, name))
        if not contents and (name := self._find("media-type", "application/x-dtbncx+xml")):
            try:
                contents = list(_ncx_links(self._archive.xml(name), name))
            except InvalidRequestError as error:
                _log.warning("Chapters are found by their headings, since %s", error)
        return self._in_archive(contents), self._in_archive(landmarks)

    def _in_archive(self, links: list[_Link]) -> list[_Link]:
        return [
            _Link((self._archive.find(own.place[0]), own.place[1]), own.title, own.depth)
            for own in links
        ]

    def _leave_out(self, name: str, rule: str) -> None:
        self._record.add(Place(name=self._name), rule, name)

    def details(self) -> Details:
        roles = {
            meta.get("refines", "")[1:]: text_of(meta)
            for meta in self._root.iterfind(".//{*}meta[@property='role']")
        }
        creators = list(self._root.iterfind(".//{*}creator"))
        authors = [own for own in creators if _role(own, roles) == "aut"] or creators
        return Details(
            title=text_of(self._root.find(".//{*}title")),
            author=", ".join(map(text_of, authors)),
            language=text_of(self._root.find(".//{*}language")),
            cover=self._cover(),
        )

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
        return self._archive.find(resolve(item.get("href", ""), self._name)[0])


def _package_name(archive: Archive) -> str:
    """Find the OPF file. The container may list a PDF before it, or be wrong or missing."""
    names = []
    if "META-INF/container.xml" in archive:
        for entry in archive.xml("META-INF/container.xml").iter("{*}rootfile"):
            if "oebps-package" in entry.get("media-type", "oebps-package"):
                names.append(archive.find(resolve(entry.get("full-path", ""), "")[0]))
    names += sorted(name for name in archive if name.lower().endswith(".opf") and "/._" not in name)
    for name in names:
        if name in archive:
            return name
    raise archive.damaged("it has no package file")


def _is_text(item: Element) -> bool:
    kind = item.get("media-type", "")
    return kind in _TEXT_TYPES or "htm" in kind or "oeb1-document" in kind


def _style_sheets(root: Element, name: str) -> Iterator[str]:
    for link in root.iter("link"):
        if link.get("rel", "").lower() == "stylesheet" and is_for_screen(link):
            yield resolve(link.get("href", ""), name)[0]


def _role(creator: Element, roles: dict[str, str]) -> str:
    own = creator.get("{http://www.idpf.org/2007/opf}role")
    return own or roles.get(creator.get("id", "-"), "aut")


def _nav_links(nav: Element, name: str) -> Iterator[_Link]:
    for link in nav.iterfind(".//a[@href]"):
        items = islice(link.iterancestors("li"), _MAX_DEPTH)
        depth = sum(item.find("a") is not None for item in items)
        is_unclosed = next(link.iterdescendants("a"), None) is not None
        title = signs.tidy(link.text or "") if is_unclosed else text_of(link)
        yield _Link(resolve(link.get("href", ""), name), title, depth)


def _landmarks(nav: Element, name: str) -> Iterator[_Link]:
    for link in nav.iterfind(".//a[@href]"):
        yield from (_Link(resolve(link.get("href", ""), name), kind) for kind in types_of(link))


def _ncx_links(root: Element, name: str) -> Iterator[_Link]:
    for point in root.iterfind(".//{*}navPoint"):
        if (content := point.find("{*}content")) is not None:
            depth = 1 + len(list(point.iterancestors("{*}navPoint")))
            title = text_of(point.find("{*}navLabel"))
            yield _Link(resolve(content.get("src", ""), name), title, depth)


def _chapters(contents: list[_Link]) -> dict[Target, str]:
    """Of two entries for one place, the inner one gives the title."""
    chapters = {}
    documents = set()
    outer: list[_Link] = []
    for link in contents:
        while outer and outer[-1].depth >= link.depth:
            outer.pop()
        if _is_chapter(link, outer, is_in_new_file=link.place[0] not in documents):
            chapters[link.place] = link.title
        documents.add(link.place[0])
        outer.append(link)
    return chapters


def _is_chapter(link: _Link, outer: list[_Link], *, is_in_new_file: bool) -> bool:
    """What lies within a chapter or a numbered story is only a section of it."""
    if signs.chapter_label(link.title):
        return True
    labels = (signs.chapter_label(own.title) for own in outer)
    if any(label and not signs.PART.match(label) for label in labels):
        return False
    is_in_story = any(signs.opening_number(own.title) for own in outer)
    return is_in_new_file or (link.depth <= _CHAPTER_DEPTH and not is_in_story)


def _matter(contents: list[_Link], landmarks: list[_Link]) -> dict[str, str]:
    """Return the documents that the landmarks call front or back matter, with what they are."""
    start = next((own.place[0] for own in landmarks if own.title in ("text", "bodymatter")), "")
    matter = {}
    for link in landmarks:
        kind = link.title.replace("-", "")
        if kind in _MATTER and not link.place[1] and link.place[0] != start:
            matter[link.place[0]] = kind
    for link in contents:
        is_own = signs.chapter_label(link.title) or signs.OWN_PART.search(link.title)
        if is_own or link.place[1]:
            matter.pop(link.place[0], None)
    return matter
