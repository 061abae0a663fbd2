import re
import textwrap
import tracemalloc

import pytest

from cosyvoice_vllm import CosyVoiceError
from cosyvoice_vllm.batch.jobs import Recipe
from cosyvoice_vllm.batch.lists import read_list
from cosyvoice_vllm.batch.manifest import open_manifest
from cosyvoice_vllm.batch.runner import Runner

CLEAN = 'id,text,speed,seed\n007,"Well, she said ""no"".",1.5,1234\nb,今天天气很好。,,\n'
EXPECTED = [
    ("007", 'Well, she said "no".', {"speed": 1.5, "seed": 1234}),
    ("b", "今天天气很好。", {}),
]


@pytest.fixture
def read(tmp_path):
    def read(name, content, input_format=None):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_list(path, input_format))

    return read


def summary(rows):
    return [row.error or (row.id, row.text, row.options) for row in rows]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "gb18030"])
def test_the_encoding_and_line_ending_do_not_matter(read, encoding, newline):
    assert summary(read("a.csv", CLEAN.replace("\n", newline).encode(encoding))) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.csv",
            'sep=;\nid;text;speed;seed\n007;"Well, she said ""no"".";1,5;1.234\nb;今天天气很好。',
        ),
        (
            "A.CSV",
            "Text\nChapter 1,,,\n,,,\n" + CLEAN.replace("id,text", " ID , Text ") + ",,,\n\n",
        ),
        ("a.csv", CLEAN.replace("\nb,", "\n\ufeffid,text,speed,seed\nb,") + "\x1a"),
        ("a.csv", CLEAN.replace("1.5,1234", "１．５,1234.0").replace(",,", ",n/a,NULL")),
        (
            "a.csv",
            "```csv\n" + CLEAN.replace("she said", "she\xa0said").replace("。", "。\0") + "```",
        ),
        (
            "a.tsv",
            'seed\tid\tnote\ttext\tspeed\n1234\t007\tx\tWell, she said "no".\t1.5\n'
            "\tb\t\t今天天气很好。\t",
        ),
        (
            "a.jsonl",
            '{"key": "007", "Text": "Well, she said \\"no\\".", "speed": 1.5, "seed": 1234}\n\n'
            '# a note\n{"id": "b", "text": "今天天气很好。", "speed": NaN, "voice": null}',
        ),
        (
            "a.json",
            '[\n {\n  "id": "007", "text": "Well, she said \\"no\\".",\n  "speed": 1.5,'
            ' "seed": 1234\n },\n // a note\n {"id": "b", "text": "今天天气很好。"},\n]\n',
        ),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, name, content):
    assert summary(read(name, content)) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", 'One, two; three.\n\n "Hi," she said. \n'),
        ("a.csv", 'text\nOne, two; three.\n"Hi," she said.\n'),
        ("a.json", '["One, two; three.", "\\"Hi,\\" she said."]'),
        ("a.tsv", 'text\tvoice\nOne, two; three.\t\n"Hi," she said.\t\n'),
    ],
)
def test_rows_without_ids_are_numbered_and_need_no_quoting(read, name, content):
    expected = [("000001", "One, two; three.", {}), ("000002", '"Hi," she said.', {})]
    assert summary(read(name, content)) == expected


def test_the_number_of_fields_gives_a_meta_lst_its_meaning(read, tmp_path):
    lines = [
        "a|Said.|p/1.wav|Say.|truth.wav",
        "b|Said.|p/1.wav|Say.",
        "c.wav|Say.|p/1.wav",
        "d|Say.",
    ]
    clip = {"reference_audio": tmp_path / "p" / "1.wav"}
    both = {**clip, "reference_text": "Said."}
    expected = [("a", "Say.", both), ("b", "Say.", both), ("c", "Say.", clip), ("d", "Say.", {})]
    assert summary(read("meta.lst", "\n".join(lines))) == expected


@pytest.mark.parametrize(
    ("name", "bad", "cause"),
    [
        ("a.csv", "x,Well, no.,1", "4 cells and the header 3"),
        ("a.csv", "x,Well, no.,", "4 cells and the header 3"),
        ("a.csv", 'x,"Well" no,1', "after its closing quote"),
        ("a.csv", "x,,1", "no text"),
        ("a.csv", "x,Hi.,1.2E+18", "digits alone"),
        ("a.csv", "x,Hi.,1.000", "digits alone"),
        *(
            ("a.csv", f"{name},Hi.,", "file name")
            for name in ("../x", "/x", "..", r"a\b", "x" * 300)
        ),
        ("a.jsonl", '{"text": "Hi."', "not JSON"),
        ("a.jsonl", '{"text": ["Hi."]}', "Unicode string"),
        ("a.jsonl", '{"text": "\\ud800"}', "Unicode string"),
        ("a.jsonl", '{"text": "Hi.", "speed": 9}', "speed must be"),
        ("a.jsonl", '{"text": "Hi.", "volume": 9}', "volume must be"),
        ("a.jsonl", '{"text": "Hi.", "pause": -1}', "pause must be"),
        ("a.jsonl", '{"text": "Hi.", "reference_audio": "a\\u0000.wav"}', "NUL"),
        ("a.lst", "x|This | that.", "in a text"),
        ("a.lst", "x|Said.|p.wav|", "no text"),
    ],
)
def test_a_bad_row_names_its_cause_and_spares_the_rest(read, name, bad, cause):
    above, below = {
        "a.csv": ("id,text,seed\na,Hi.,", "b,Bye.,"),
        "a.jsonl": ('\n{"text": "Hi."}', '{"text": "Bye."}'),
        "a.lst": ("\na|Hi.", "b|Bye."),
    }[name]
    first, row, last = read(name, f"{above}\n{bad}\n{below}")
    assert (row.place, first.error, last.error, last.text) == ("line 3", None, None, "Bye.")
    assert cause in row.error


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", 'id,text\na,"Two\nlines."\nA,Bye.', "line 4: The id 'A' .* on line 2"),
        ("a.csv", "a,Hi.\nb,Bye.", "line 1: No header"),
        ("a.csv", "text,Text\na,b", "line 1: Two columns"),
        ("a.csv", 'id,text\na,"Hi.\nb,Bye.', "line 2: A quote opens"),
        ("a.tsv", 'id\ttext\na\t"Hi.\nb\tBye."', "line 2: A quote opens"),
        ("a.txt", "\nid\ttext\na\tHi.", "line 2: This looks like columns"),
        ("a.txt", "a|Hi.", "line 1: This looks like columns"),
        ("a.json", '{\n"rows": []\n}', "line 1: This is one JSON object"),
        ("a.json", '\n[{"text": "Hi."},\n{"text" "Hi."}]', "line 3: This is not JSON"),
        ("a.json", '[{"text": "Hi."},', "line 1: This is not JSON"),
        ("a.json", '["Hi."]\n["Bye."]', "line 2: More follows"),
        ("a.epub", "PK", "read by cosyvoice-narrate"),
        ("a.srt", "1", "read by cosyvoice-narrate"),
        ("a.xlsx", "Hi.", "give --input-format"),
        ("a.csv", "id,text\n", "no rows"),
    ],
)
def test_an_ambiguous_file_is_refused(read, name, content, cause):
    with pytest.raises(CosyVoiceError, match=cause):
        read(name, content)


def test_a_stated_format_settles_the_doubt(read):
    assert summary(read("a.txt", "a|Hi.", "lst")) == [("a", "Hi.", {})]
    assert summary(read("a.txt", "a|Hi.", "text")) == [("000001", "a|Hi.", {})]


PROSE = "She opened the window and listened to the rain, which had not stopped since noon. " * 3


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (textwrap.fill(PROSE, 60), "hard-wrapped prose"),
        (textwrap.fill("她打开窗户，听着从中午起就没有停过的雨。" * 4, 30), "hard-wrapped prose"),
        ("1\n00:00:01,000 --> 00:00:02,000\nHi.", "subtitles"),
        (PROSE.replace(". ", ".\n"), None),
        ("she opened the window and listened to the rain\n" * 9, None),
    ],
)
def test_a_text_that_is_no_list_gets_a_pointer_and_is_still_read(read, caplog, content, kind):
    assert len(read("a.txt", content)) == len(content.splitlines())
    assert (
        re.findall("looks like (.*), and.*cosyvoice-narrate", caplog.text) == [kind][: bool(kind)]
    )


def test_memory_does_not_grow_with_the_list(tmp_path):
    def peak(count):
        path = tmp_path / f"{count}.txt"
        path.write_text(f"{'Some words. ' * 100}\n" * count)
        tracemalloc.start()
        with open_manifest(tmp_path / str(count)) as manifest:
            rows = read_list(path)
            assert Runner(rows, Recipe(), manifest).num_remaining == count
            for row in rows.remaining():
                manifest.add({"id": row.id, "status": "failed", "text": row.text})
            manifest.finish(row.id for row in rows)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(200) + 100_000 > peak(1500)
