"""Every word of a file is spoken, or on the record of what was left out."""

import random
import re
from collections import Counter
from pathlib import Path

import pytest

from tests.narration.files import docx, epub, srt

# Each % becomes a word that the file has only there. Those in PLAIN must be spoken.
PLAIN = [
    "% % %.",
    "% <%> % [%] %.",
    "%: % (%) %!",
    "他说%，点击【%】。",
    "% [7] % <title> %.",
]
PROSE = [
    "Chapter 1 %",
    "第二章 %",
    "Contents",
    "Notes",
    "Copyright 1999 %",
    "作者：%",
    "% %",
    "% %.[1] %①",
    "[1] % %.",
    "①%：%",
    "[Illustration: % %]",
    "[Footnote 2: %\n\n%]",
    "<think>% %</think> %",
    "% <!-- % --> % [%][%]",
    "12",
    "- 13 -",
    "* * *",
    "ANNA: % (%) %\nBOB: (%) %",
    "*** END OF THE PROJECT GUTENBERG EBOOK % ***",
]
MARKDOWN = [
    "# %",
    "## % <b>%</b>",
    "- %\n  - %",
    "%[^a] %^[%]\n\n[^a]: %\n\n[^b]: %",
    "[%]: %",
    "![%](a.png) [%](#x)",
    "| % | % |\n|-|-|\n| % | % | % |",
    "<script>\n%",
    "```\n% <div> %\n```",
    "<div hidden>%</div>",
    "<nav>%",
]
HTML = [
    "<h1>%</h1>",
    "<h2>%<sup>%</sup></h2>",
    '<p>%<a href="#n"><sup>1</sup></a></p><p id="n">% %</p>',
    '<p><a href="#x">%</a></p>',
    '<aside epub:type="footnote"><p>%</p><p>%</p></aside>',
    '<section epub:type="dedication">%</section>',
    '<p>%<span class="pagenum">%</span> <del>%</del> <img alt="% % % %"/> %</p>',
    '<p style="display:none">%</p>',
    "<ruby>% <rt>%</rt></ruby> <![CDATA[%]]>",
    "<nav>%</nav><svg><text>%</text><desc>%</desc></svg>",
    "<table><tr><td>%</td><td>%</td></tr></table><pre>%\n\n%</pre>",
]
CUES = [
    "TOM: % %",
    "- %\n- [%] %",
    "[% %]",
    "♪ % ♪",
    "你好%\n% % %",
    "<i>%</i> {%} <rt>%</rt>",
    "% 00:01:02,000 % 00:01:03,000",
    "<think>%</think> %",
]
WORD = re.compile("zq[a-j]+x")


def generated(seed, templates):
    """Paragraphs in a random order, and the words of the plain ones."""
    chance = random.Random(seed)
    numbers = iter(range(10**6))

    def filled(template):
        names = str.maketrans("0123456789", "abcdefghij")
        return re.sub("%", lambda _: f"zq{str(next(numbers)).translate(names)}x", template)

    paragraphs = [filled(own) for own in chance.choices(templates + PLAIN, k=25)]
    return [filled(own) for own in ["% % % % %.", *PLAIN, "Anna: %."]], paragraphs


def as_html(paragraphs):
    is_markup = re.compile("<(?!think)").match
    return "\n".join(own if is_markup(own) else f"<p>{own}</p>" for own in paragraphs)


def as_epub(paragraphs):
    pages = {f"{at}.xhtml": as_html(paragraphs[at : at + 8]) for at in range(0, 32, 8)}
    return epub(pages, {"0.xhtml": "One", "8.xhtml": "Copyright", "24.xhtml": "Two"})


def as_rolling(texts):
    return srt(
        *enumerate(f"{above}\n{text}" for above, text in zip(["", *texts], texts, strict=False))
    )


FORMATS = {
    "txt": (PROSE, "\n\n".join),
    "md": (PROSE + MARKDOWN, "\n\n".join),
    "html": (PROSE + HTML, as_html),
    "epub": (PROSE + HTML, as_epub),
    "docx": (PROSE, docx),
    "srt": (CUES, lambda texts: srt(*enumerate(texts))),
    "rolling.srt": (["% %", "% % %"], as_rolling),
}


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("ending", FORMATS)
def test_spoken_plus_recorded_is_the_input(command, ending, seed):
    templates, write = FORMATS[ending]
    plain, others = generated(seed, templates)
    content = write(plain + others)
    Path(f"a.{ending}").write_bytes(content.encode() if isinstance(content, str) else content)
    flags = ["--speaker", "anna=low"] if seed % 2 else []
    status, output, errors = command(
        "narrate", f"a.{ending}", "--dry-run", "--left-out", "r", *flags
    )
    assert status == 0, errors
    spoken = Counter(WORD.findall(re.sub("(?m)^==.*|(?s:^Title: .*)", "", output)))
    entries = [line.split("\t") for line in Path("r").read_text().splitlines()]
    recorded = Counter(word for _, _, text in entries for word in WORD.findall(text))
    written = content if isinstance(content, str) else " ".join(plain + others)
    assert spoken + recorded == Counter(WORD.findall(written))
    assert set(WORD.findall(" ".join(plain))) <= spoken.keys()


def test_a_run_sums_the_record_up_and_writes_all_of_it(command):
    text = "Copyright 1900.\n\n# One\n\nIt fell.[^a]\n\n<!-- Check\x07. -->\n\n[^a]: Hard.\n\n"
    Path("a.md").write_text(f"{text}# Two\n\nGo.")
    status, _, errors = command("narrate", "a.md", "-o", "a.wav", "--left-out", "left.tsv")
    assert status == 0
    assert Path("left.tsv").read_text().splitlines()[0] == (
        "line 1\tfront or back matter (title page)\tCopyright 1900."
    )
    assert Path("left.tsv").read_text().splitlines()[1:] == [
        "line 7\tcomment\tCheck .",
        "line 9\tnote\tHard.",
    ]
    assert "  note: line 9 (Hard.)\n" in errors
    assert "--keep-matter" in errors


def test_words_that_the_normaliser_drops_are_recorded(command):
    Path("a.txt").write_text("It fell.[12] It rose.")
    assert command("narrate", "a.txt", "--dry-run", "--left-out", "r")[0] == 0
    assert re.fullmatch(r"chapter 1, paragraph 1\t[\w ]+\t\[12\]\n", Path("r").read_text())


@pytest.mark.parametrize("target", ["a.txt", "./link", "terms.txt", "a.wav", "a.srt", "absent/r"])
@pytest.mark.parametrize("flags", [["--dry-run"], []])
def test_the_record_replaces_no_other_file_of_the_run(command, engine, target, flags):
    Path("a.txt").write_text("It fell.")
    Path("terms.txt").write_text("a = b")
    Path("link").symlink_to("a.txt")
    files = ["-o", "a.wav", "--subtitles", "a.srt", "--pronunciations", "terms.txt"]
    status, _, errors = command("narrate", "a.txt", *files, "--left-out", target, *flags)
    assert (status, engine.calls, "cannot be written" in errors) == (2, [], True)
    assert (Path("a.txt").read_text(), Path("terms.txt").read_text()) == ("It fell.", "a = b")
