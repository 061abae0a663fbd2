import pytest

from cosyvoice_vllm import ConfigurationError
from cosyvoice_vllm.core.text_files import read_lines

KOREAN = "안녕하세요. 오늘 날씨가 좋네요."
PLAIN = "Nothing but plain letters here.\n"


@pytest.fixture
def read(tmp_path):
    def read(data, encoding=None):
        (tmp_path / "a.txt").write_bytes(data)
        return "\n".join(read_lines(tmp_path / "a.txt", encoding))

    return read


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp949", KOREAN),
        ("cp949", "삼성 = 샘숭"),
        ("cp1252", "Où est la gare ? Très bien, merci."),
        ("shift_jis", "今日は天気がいいですね。"),
        ("big5", "謝謝你的幫助，我們明天再見。"),
        ("gb18030", "今天天气很好。"),
        ("utf-8", "é"),
        ("utf-8", "~{ab~} a+AGE-b"),
        ("utf-16", "你好。"),
        ("utf-16-le", "今天天气很好。\n谢谢。"),
        ("utf-16-be", "Hello there."),
        ("utf-32", "Hi."),
        pytest.param("utf-8", PLAIN * 9000 + "Café.", id="late-accent"),
        pytest.param("utf-8", "a" + "今天天气很好。" * 9000, id="sample-ends-in-a-character"),
    ],
)
def test_the_encoding_is_found(read, encoding, text):
    assert read(text.encode(encoding)) == text


def test_padding_and_an_end_mark_are_no_text(read):
    assert read("Café.".encode() + bytes(500)) == "Café."
    assert read("今天天气很好。".encode() + b"\x1a") == "今天天气很好。"


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("gb18030", "重庆 = 崇庆"),
        ("cp1252", "Hi.\nIt’s me."),
        pytest.param("gb18030", PLAIN * 9000 + "今天天气很好。", id="late-chinese"),
    ],
)
def test_a_file_that_cannot_be_told_is_refused_until_the_flag_names_it(read, encoding, text):
    with pytest.raises(ConfigurationError, match="--input-encoding"):
        read(text.encode(encoding))
    assert read(text.encode(encoding), encoding) == text


def test_a_broken_character_needs_the_flag_and_is_then_reported(read, caplog):
    sound = "天还没亮，老周就挑着担子出了门。\n".encode("gb18030")
    data = sound * 3 + sound[:7] + b"\n" + sound * 3
    with pytest.raises(ConfigurationError, match="--input-encoding"):
        read(data)
    assert read(data, "gb18030").splitlines()[3] == "天还没\ufffd"
    assert "line 4: A character is broken" in caplog.text


def test_a_stated_encoding_settles_it_but_does_not_garble_unicode(read, caplog):
    assert read("café".encode("mac-roman"), "MacRoman") == "café"
    assert read("café".encode(), "cp1252") == "café"
    assert not caplog.text


@pytest.mark.parametrize(
    ("data", "encoding", "cause"),
    [
        (b"a\ncaf\xe9 au lait", "utf-8", "line 2: This is not utf-8 text.*--input-encoding"),
        ("Hello.".encode("utf-16")[:-1], None, "is not utf-16 text"),
        (b"a", "klingon", "knows no 'klingon'"),
        (b"a", "base64", "knows no 'base64'"),
    ],
)
def test_what_cannot_be_decoded_is_refused(read, data, encoding, cause):
    with pytest.raises(ConfigurationError, match=cause):
        read(data, encoding)
