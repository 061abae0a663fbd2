"""A text may open with an instruction and <|endofprompt|>."""

import pytest

from cosyvoice_vllm.text import TextStream
from tests.text.helpers import segments_of, words_of

END = "<|endofprompt|>"


def read(parts):
    stream = TextStream(opening=True)
    events = [event for part in parts for event in stream.push(part)] + stream.flush()
    return stream.opening, [(segment.text, segment.start) for segment in segments_of(events)]


@pytest.mark.parametrize(
    "words",
    ["用四川话说这句话", "神秘", "Speak slowly.", "You are a helpful assistant. 请用广东话表达。"],
)
def test_the_instruction_is_not_spoken(words):
    text = f"{words}{END}你好"
    assert read([text]) == read(text) == (words, [("你好。", len(words + END))])


def test_any_phrase_is_an_instruction_if_it_comes_with_its_delimiter():
    assert read([f"A sad old man{END}Hi"])[0] == "A sad old man"


@pytest.mark.parametrize("text", [f"Done.{END}Go.", f"One\ntwo{END}Go.", "用心去听。"])
def test_other_text_is_spoken(text):
    opening, ((said, start),) = read([text])
    assert (opening, start) == ("", 0)
    assert said.startswith(text[:3])


def test_ordinary_text_does_not_wait_for_a_delimiter():
    assert words_of(TextStream(opening=True).push("Let me check ")) == "Let me check"


def test_a_short_clause_that_waits_can_be_flushed():
    stream = TextStream(opening=True)
    stream.push("好的，")
    assert stream.is_at_clause_end
