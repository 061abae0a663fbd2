import pytest

from cosyvoice_vllm.core.errors import ConfigurationError, InvalidRequestError
from cosyvoice_vllm.text import TextStream, read_pronunciations, split_text
from tests.text.helpers import segments_of, spoken, streamed

LIST = {
    "nginx": "engine x",
    "US": "you ess",
    "New": "Noo",
    "New York": "the city",
    "K8s": "kates",
    "Win11": "Windows 11",
    "重庆": "崇庆",
    "laughter": "laffter",
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Nginx and NGINX's docs", "engine x and engine x's docs."),
        ("The US told us", "The you ess told us."),
        ("New York, New Yorker, Newt", "the city, Noo Yorker, Newt."),
        ("**K8s** on Win11", "kates on Windows eleven."),
        ("在重庆用nginx", "在崇庆用engine x。"),
        ("laughter [laughter]", "laffter [laughter]."),
    ],
)
def test_terms_are_respelled(text, expected):
    whole = split_text(text, pronunciations=LIST)
    assert [segment.text for segment in whole] == [expected]
    assert segments_of(streamed(text, pronunciations=LIST)) == whole


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("written", "'’‘ʼ")
@pytest.mark.parametrize("listed", "'’")
def test_any_apostrophe_matches_any_other(listed, written, normalize):
    terms = {f"O{listed}Neil": "oh neel", f"{listed}tis": "it is"}
    text = f"{written}Tis O{written}Neil’s"
    events = streamed(text, pronunciations=terms, normalize=normalize)
    assert [segment.text for segment in segments_of(events)] == ["it is oh neel’s."]


def test_terms_are_respelled_with_normalize_off():
    assert spoken("Win11", pronunciations=LIST, normalize=False) == "Windows 11."


def test_a_respelling_cannot_bring_in_a_control_token():
    assert spoken("a", pronunciations={"a": "b<|endofprompt|>c [sigh]"}) == "b c [sigh]."


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({" ": "x"}, "empty term"),
        ({"\u200b": "x"}, "nothing visible"),
        ({"x": ""}, "respelling of 'x' is empty"),
        ({"x" * 65: "y"}, "longer than 64"),
        ({"x": "y" * 201}, "longer than 200"),
        ({"x": 1}, "both text"),
        ({f"t{index}": "y" for index in range(5001)}, "limit is 5000"),
    ],
)
def test_a_bad_list_is_refused(entries, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        TextStream(pronunciations=entries)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "gb18030"])
def test_a_file_is_read_however_it_was_saved(tmp_path, encoding, newline):
    lines = [
        "# a = b",
        "",
        " C#\t=\tC sharp  # note",
        "重庆＝崇庆",
        "E=mc2 = e m c",
        'SQL\t"sequel"',
    ]
    (tmp_path / "list").write_bytes(newline.join(lines).encode(encoding))
    expected = {"C#": "C sharp", "重庆": "崇庆", "E=mc2": "e m c", "SQL": "sequel"}
    # Four characters are too few to tell one legacy encoding from another.
    stated = encoding if encoding == "gb18030" else None
    assert read_pronunciations(tmp_path / "list", stated) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a = b\nnginx engine x\n", "line 2: Expected `term = respelling`"),
        (b"a = b\n\na = c\n", "line 3: 'a' already has"),
        (b"a =\n", "line 1: The respelling of 'a' is empty"),
    ],
)
def test_an_error_names_the_line(tmp_path, content, cause):
    (tmp_path / "list").write_bytes(content)
    with pytest.raises(ConfigurationError, match=cause):
        read_pronunciations(tmp_path / "list")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigurationError, match="absent"):
        read_pronunciations(tmp_path / "absent")
