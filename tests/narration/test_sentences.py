import pytest

from cosyvoice_vllm.narration.script import (
    MAX_SENTENCE_LENGTH,
    split_quotations,
    split_sentences,
)


@pytest.mark.parametrize(
    "marked",
    [
        "It rained. |We left! |Why? |“Because.” |Oh.",
        "Mr. J. K. Smith paid $3.50 on Jan. 5 for No. 7 in the U.S. Senate.",
        "“Why?” she asked. |It was 1984. |Nobody knew... or cared.",
        "Er kam am 3. Oktober. |Dann ging er.",
        "« Bonjour ! » |Il partit. |¿Qué? |Nada.",
        "你好。|他说：“走吧！”|好吗？！|好。",
        "「行こう。」と彼は言った。|雨だ。",
    ],
)
def test_sentences(marked):
    assert list(split_sentences(marked.replace("|", ""))) == marked.split("|")


def test_a_sentence_without_end_is_cut():
    pieces = list(split_sentences("and on " * 1000))
    assert "".join(pieces) == "and on " * 1000
    assert max(map(len, pieces)) <= MAX_SENTENCE_LENGTH


@pytest.mark.parametrize(
    "marked",
    [
        "{“Come,”} she said, {“it’s late.”}",
        '{"Come,"} she said. He is 6" taller, and a so-called "expert" too.',
        "{‘It’s the boys’ turn,’} he said. It’s Tom’s.",
        "{'I don't know,'} said Tom. 'Tis the dogs' bowl.",
        "He said, {“It goes on in the next paragraph.}",
        "{“He said ‘no,’ and left.”}",
        "{„Komm“,} sagte sie. {»Nein!«}",
        "{« Viens ! »} dit-elle.",
        "他说：{“走吧。”}{「はい」}と答えた。",
    ],
)
def test_quoted_speech(marked):
    found = split_quotations(marked.replace("{", "").replace("}", ""))
    result = "".join(f"{{{text}}}" if is_speech else text for text, is_speech in found)
    assert result.replace(" ", "") == marked.replace(" ", "")
