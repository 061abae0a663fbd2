"""Reads a Word document (DOCX), by way of the HTML that mammoth makes of it."""

import re
from contextlib import closing

import mammoth

from cosyvoice_vllm.narration.books.archive import Archive
from cosyvoice_vllm.narration.books.html_text import read_html, text_of
from cosyvoice_vllm.narration.books.parts import Book
from cosyvoice_vllm.narration.record import Place

_STYLES = "p[style-name='Title'] => h1:fresh"
# What mammoth passes over: the member, the element and the rule.
_UNCONVERTED = [
    ("word/document.xml", "del", "tracked deletion"),
    ("word/document.xml", "oMath", "equation"),
    ("word/comments.xml", "comment", "comment"),
]


def read_word(book: Book) -> None:
    """Give the book the text, the title and the author of its DOCX file."""
    with closing(Archive(book.path, None, "DOCX")) as archive, book.path.open("rb") as file:
        archive.check_text_size([own for own in archive.members if own.endswith((".xml", ".rels"))])
        try:
            html = mammoth.convert_to_html(
                file,
                style_map=_STYLES,
                include_embedded_style_map=False,
                convert_image=mammoth.images.img_element(lambda _: {}),
            ).value
        except Exception as error:  # mammoth has no exception of its own
            raise archive.damaged(error) from error
        for name, tag, rule in _UNCONVERTED:
            for element in archive.xml(name).iter(f"{{*}}{tag}") if name in archive else ():
                book.record.add(Place(name=name), rule, text_of(element))
        html = re.sub('<li (?=id="(?:foot|end)note-)', '<li role="doc-footnote" ', html)
        read_html(book, re.sub(r"</(?:p|h\d|li)>", "\\g<0>\n", html), "paragraph {line}")
        if "docProps/core.xml" in archive:
            properties = archive.xml("docProps/core.xml")
            book.title = text_of(properties.find("{*}title"))
            book.author = text_of(properties.find("{*}creator"))
