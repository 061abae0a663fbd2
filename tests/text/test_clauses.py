import pytest

from cosyvoice_vllm.text import TextStream
from tests.text.helpers import segments_of


def is_at_clause_end(text):
    stream = TextStream()
    stream.push(text)
    return stream.is_at_clause_end


@pytest.mark.parametrize(
    "text",
    [
        *("Sure, ", "Let me check.", "Ready?", "It is 12. ", "No.", "I said no. ", "**Done.**"),
        *('He said "go." ', "First:\n", "好的，", "共12元。", "Great 😀", "Hi. <think>so. "),
    ],
)
def test_text_that_may_be_spoken(text):
    assert is_at_clause_end(text)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            "Let me",
            "Let me ",
            "It is $12.",
            "It is 1,",
            "At 3:",
            "On March 3, ",
            "Steps:\n1. ",
        ),
        *("Ask Dr. ", "In the U.S.", "At 5 p.m. ", "Pens, e.g. ", "Room No. ", "On Jan. ", "J. "),
        *("See https://example.", "[it](a.", "Hi. <break ti", '<sub alias="a">b.', "Tom &amp;"),
    ],
)
def test_text_that_may_go_on(text):
    assert not is_at_clause_end(text)


def test_nothing_is_left_to_speak_after_a_flush():
    stream = TextStream()
    stream.push("Sure. ")
    stream.flush()
    assert not stream.is_at_clause_end


@pytest.mark.parametrize(
    ("at_clause", "first"),
    [(False, "Yes, Dr. Lee is here, as you asked."), (True, "Yes, Dr. Lee is here.")],
)
def test_one_segment_ends_early(at_clause, first):
    stream = TextStream()
    stream.end_early(at_clause=at_clause)
    events = stream.push("Yes, Dr. Lee is here, as you asked. Come in. Sit down. ")
    assert [segment.text for segment in segments_of(events)] == [first]
