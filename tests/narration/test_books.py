"""What is read of a book in each format, and what is left out."""

import textwrap

import pytest

from cosyvoice_vllm import CosyVoiceError
from cosyvoice_vllm.narration.books import archive
from cosyvoice_vllm.narration.books.reading import read_book
from tests.narration.files import epub, picture

RAIN = (
    "All through the long evening we sat by the window and listened to the rain, which had not "
    "stopped since the well-known storm of Monday. Nobody spoke, and nobody lit the lamp."
)
PAGES = RAIN.replace("to the ", "to the{}").replace("spoke, ", "spoke,{}")
EXPECTED = [
    ("Chapter 1", ["Chapter 1", RAIN, "", "The café was shut."]),
    ("Chapter 2", ["Chapter 2", "We left at dawn."]),
]
TEXT = f"""The Project Gutenberg eBook of Rain

Title: Rain & Café

Author: The Author

*** START OF THE PROJECT GUTENBERG EBOOK RAIN ***

Produced by a volunteer.

Contents

Chapter 1
Chapter 2

Chapter 1

{textwrap.fill(RAIN.replace("Monday.", "Monday.[1]"), 70)}

[Footnote 1: It was a Tuesday.]

        * * *

- 12 -

The _café_ was shut.

Chapter 2

We left at dawn.

*** END OF THE PROJECT GUTENBERG EBOOK RAIN ***

This licence is long, and nobody wants to hear it.
"""
MARKDOWN = f"""---
title: Rain & Café
author: [The Author]
---
<!-- Check the date. -->

## Chapter 1

{textwrap.fill(RAIN.replace("Monday.", "Monday.[^a]"), 60)}

---

The **café** was [shut](https://example.com). ![A door](door.png)

## Chapter 2

We left at dawn.

[^a]: It was a Tuesday.
"""
MARK = 'Monday.<sup><a href="{}#n1">1</a></sup><span class="pagenum">[12]</span>'
FIRST = (
    f"<h2>Chapter 1</h2><p>{RAIN}</p><hr/><!-- Check. --><p>The <i>caf&eacute;</i> was shut.</p>"
)
SECOND = '<h2 id="two">Chapter 2</h2><p>We left<br/>at dawn.</p>'
NOTE = '<p id="n1">1. It was a Tuesday.</p>'
HTML = f"""<title>Rain &amp; Café</title><meta name="author" content="The Author">
<script>unspoken()</script><nav>Home</nav><p><a href="#two">Chapter 2</a></p>
{FIRST.replace("Monday.", MARK.format(""))}{SECOND}{NOTE}"""
DOCUMENTS = {
    "z.xhtml": "<p>Copyright 1900. All rights reserved.</p>",
    "y.xhtml": FIRST.replace("Monday.", MARK.format("x.xhtml")) + SECOND,
    "x.xhtml": NOTE,
}
CONTENTS = {"z.xhtml": "Copyright", "y.xhtml": "Chapter 1", "y.xhtml#two": "Chapter 2"}


def read(tmp_path, kind, content, **options):
    (tmp_path / "book").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_book(tmp_path / "book", kind, **options)


def outline(book):
    return [(own.title, [block.text for block in own.blocks]) for own in book.chapters]


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("text", TEXT),
        ("text", TEXT.replace("\n", "\r\n").encode("utf-16")),
        ("markdown", MARKDOWN),
        ("html", HTML),
        ("epub", epub(DOCUMENTS, CONTENTS, 2)),
        ("epub", epub(DOCUMENTS, CONTENTS, 3)),
        ("epub", epub(DOCUMENTS, {})),
    ],
    ids=["text", "utf-16", "markdown", "html", "epub2", "epub3", "no contents"],
)
def test_every_format_gives_the_same_book(tmp_path, kind, content):
    book = read(tmp_path, kind, content)
    assert outline(book) == EXPECTED
    assert (book.title, book.author) == ("Rain & Café", "The Author")
    assert book.cover == (picture() if kind == "epub" else b"")


def test_what_is_left_out_is_named_and_can_be_kept(tmp_path):
    assert read(tmp_path, "epub", epub(DOCUMENTS, CONTENTS)).matter.keys() == {"Copyright"}
    book = read(tmp_path, "epub", epub(DOCUMENTS, CONTENTS), keeps_matter=True)
    assert outline(book)[0] == ("Copyright", ["Copyright 1900. All rights reserved."])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("One line.\nAnother line.", [("book", ["One line.", "Another line."])]),
        (PAGES.format("\n\n17\n\n", "\n\n18\n\n"), [("book", [RAIN])]),
        (
            "Chapter 1\nWho Was It?\n\nWas it me?\n\nChapter 2\n\nWas it you?",
            [
                ("Chapter 1 Who Was It?", ["Chapter 1", "Who Was It?", "Was it me?"]),
                ("Chapter 2", ["Chapter 2", "Was it you?"]),
            ],
        ),
        (
            "I\n\nIt began.\n\nII\n\nIt ended.",
            [("I", ["I", "It began."]), ("II", ["II", "It ended."])],
        ),
        (
            "第一章 雨\n　　下雨了。\n　　天黑了。\n第二章 晴\n　　天晴了。",
            [
                ("第一章 雨", ["第一章 雨", "下雨了。", "天黑了。"]),
                ("第二章 晴", ["第二章 晴", "天晴了。"]),
            ],
        ),
    ],
)
def test_plain_text_as_people_lay_it_out(tmp_path, text, expected):
    assert outline(read(tmp_path, "text", text)) == expected


@pytest.mark.parametrize(
    ("layout", "titles"),
    [
        ("STORY I. RAIN|I.|~|II.|~|II. SUN.|~", ["STORY I. RAIN", "II. SUN."]),
        ("PART ONE|1|Rain|~|2|Sun|~|Epilogue|~", ["1 Rain", "2 Sun", "Epilogue"]),
        ("Contents|" + "I Rain and II Sun\n" * 12 + "|I|~|II|~", ["I", "II"]),
        (
            "Contents|Book 1|Chapter I Rain|Chapter II Sun|Book 1|I. Rain|~|II. Sun|~",
            ["I. Rain", "II. Sun"],
        ),
        ("1|~|V. Smith|~|2|~|C. Jones|~", ["1", "2"]),
        ("~|1. Bread|2. Milk|~", ["book"]),
    ],
    ids=["stories", "parts", "a long list", "another wording", "initials", "no chapters"],
)
def test_chapters_without_the_word_are_found_and_their_contents_left_out(tmp_path, layout, titles):
    text = layout.replace("|", "\n\n").replace("~", RAIN)
    book = read(tmp_path, "text", text)
    assert [chapter.title for chapter in book.chapters] == titles
    texts = [block.text for chapter in book.chapters for block in chapter.blocks]
    assert texts.count(RAIN) == layout.count("~")
    assert not any("Chapter" in text or "Rain and" in text for text in texts)


@pytest.mark.parametrize(
    "front",
    [
        "<h1>Rain</h1><h2>The Author</h2><h2>Contents</h2><table><tr><td>I.</td></tr></table>",
        "<h1>Rain</h1><h3>By The Author</h3><p>CONTENTS</p>",
    ],
)
def test_a_title_page_decides_no_chapters(tmp_path, front):
    book = read(tmp_path, "html", f"{front}<h3>Dusk</h3><p>{RAIN}</p><h3>Dawn</h3><p>We left.</p>")
    assert outline(book) == [("Dusk", ["Dusk", RAIN]), ("Dawn", ["Dawn", "We left."])]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("<p>" + PAGES.format("</p><p>17</p><p>", "</p><p>18</p><p>") + "</p>", [RAIN]),
        (
            "<ul><li>a loaf of the darkest bread</li><li><p>some milk</p></li></ul>",
            ["a loaf of the darkest bread", "some milk"],
        ),
        (
            '<div class="stanza"><div>The rain</div><div>Is gone</div></div><p>She sang.</p>',
            ["The rain Is gone", "She sang."],
        ),
    ],
)
def test_markup_that_cuts_a_paragraph_is_mended(tmp_path, body, expected):
    assert outline(read(tmp_path, "html", body)) == [("book", expected)]


@pytest.mark.parametrize(
    ("outer", "titles"),
    [
        ("Stave One", ["Stave One", "Sun"]),
        ("I. A Story", ["I. A Story", "Sun"]),
        ("Part One", ["Morning", "Night", "Sun"]),
    ],
)
def test_the_contents_tell_sections_from_chapters(tmp_path, outer, titles):
    sections = '<h2 id="m">Morning</h2><p>It fell.</p><h2 id="n">Night</h2><p>It rose.</p>'
    documents = {"a.xhtml": f"<h1>{outer}</h1>{sections}", "b.xhtml": "<p>It shone.</p>"}
    nav = f"""<nav epub:type="toc"><ol><li><a href="a.xhtml">{outer}</a><ol>
    <li><a href="a.xhtml#m">Morning</a></li><li><a href="a.xhtml#n">Night</a></li></ol></li>
    <li><a href="b.xhtml">Sun</a></li></ol></nav>"""
    book = read(tmp_path, "epub", epub(documents, {}, others={"OPS/nav.xhtml": nav}))
    assert [chapter.title for chapter in book.chapters] == titles
    texts = [block.text for chapter in book.chapters for block in chapter.blocks]
    assert texts == [outer, "Morning", "It fell.", "Night", "It rose.", "It shone."]


def test_legal_notices_and_a_table_of_pictures_are_front_matter(tmp_path):
    front = """<h1>Rain</h1><p>No part may be copied without permission.</p><p>ISBN 0-00</p>
    <h2>Illustrations</h2><table><tr><td>Artist.</td></tr></table>"""
    assert outline(read(tmp_path, "html", front + FIRST + SECOND)) == EXPECTED


ENCRYPTION = '<encryption><CipherReference URI="OPS/{}"/></encryption>'


@pytest.mark.parametrize(
    ("others", "cause"),
    [
        ({"META-INF/encryption.xml": ENCRYPTION.format("y.xhtml")}, "is encrypted"),
        ({"OPS/book.opf": "<package"}, "is damaged.*is not XML"),
        ({"OPS/y.xhtml": bytes(33 << 20)}, "more text than the limit, 32 MiB"),
    ],
)
def test_a_bad_epub_is_refused_before_its_text_is_unpacked(tmp_path, monkeypatch, others, cause):
    monkeypatch.delattr(archive.Archive, "html")
    with pytest.raises(CosyVoiceError, match=cause):
        read(tmp_path, "epub", epub(DOCUMENTS, CONTENTS, others=others))


def test_an_epub_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(CosyVoiceError, match="unpacks to more than"):
        read(tmp_path, "epub", epub(DOCUMENTS, CONTENTS, others={"film": bytes(1 << 20)}))


def test_an_obfuscated_font_is_no_encryption(tmp_path):
    others = {"META-INF/encryption.xml": ENCRYPTION.format("font.otf")}
    assert outline(read(tmp_path, "epub", epub(DOCUMENTS, CONTENTS, others=others))) == EXPECTED


def test_damage_anywhere_is_refused_or_harmless(tmp_path):
    whole = epub(DOCUMENTS, CONTENTS)
    for at in range(0, len(whole), 7):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :]):
            try:
                assert outline(read(tmp_path, "epub", damaged)) == EXPECTED
            except CosyVoiceError as error:
                assert str(tmp_path / "book") in str(error)


@pytest.mark.parametrize("kind", ["text", "markdown", "html"])
@pytest.mark.parametrize("content", ["", "\n\n", "* * *"])
def test_a_file_without_words_is_refused(tmp_path, kind, content):
    with pytest.raises(CosyVoiceError, match="holds nothing to speak"):
        read(tmp_path, kind, content)
