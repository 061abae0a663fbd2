import pytest
from hypothesis import given
from hypothesis import strategies as st

from cosyvoice_vllm.text import SegmentEnd, TextStream, Words
from cosyvoice_vllm.text.words import WordFinder


def words_and_speech(text, size=10**6, **options):
    """Each word as it was written, with what is said for it."""
    stream, finder, found, pairs = TextStream(**options), WordFinder(), [], []
    for piece in [*(text[at : at + size] for at in range(0, len(text), size)), None]:
        finder.add_input(piece or "")
        for event in stream.flush() if piece is None else stream.push(piece):
            if isinstance(event, Words):
                found += finder.push(event)
            elif isinstance(event, SegmentEnd):
                for word in (*found, *finder.end_segment()):
                    assert text[word.start : word.end] == word.text
                    said = event.text.encode()[round(word.spoken_start) : round(word.spoken_end)]
                    pairs.append((word.text, said.decode(errors="replace").strip()))
                found = []
    return pairs


@pytest.mark.parametrize("size", [1, 10**6])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Pay $12.50.", {"Pay": "Pay", "$12.50.": "twelve dollars and fifty cents"}),
        ("It's well-known - R&D", {"It's": "It's", "well-known": "well-known", "R&D": "R and D"}),
        ("**Go**, [now](http://a.b/c) 😀", {"Go": "Go", "now": "now"}),
        ("Ha [laughter] <strong>big</strong> a<br>b", {w: w for w in ("Ha", "big", "a", "b")}),
        ('On <sub alias="the web">WWW</sub>.', {"On": "On", "WWW": "the web"}),
        (
            "共128.5元。好OK",
            {"共": "共", "128.5": "一百二十八点五", "元。": "元", "好": "好", "OK": "OK"},
        ),
        ("はい、안녕 해요", {"は": "は", "い、": "い", "안녕": "안녕", "해요": "해요"}),
    ],
)
def test_words_are_the_callers_own(text, expected, size):
    assert words_and_speech(text, size) == list(expected.items())


def test_words_that_one_rule_reads_together_stay_apart():
    text = "Meet on March 3rd, 2024 at 3:30 PM for $5 million and 12 km."
    assert [word for word, _ in words_and_speech(text)] == text.split()


def test_a_respelled_word_keeps_its_spelling():
    pairs = words_and_speech("Use SQL now", pronunciations={"SQL": "see quell"})
    assert pairs[1] == ("SQL", "see quell")


def test_words_are_found_after_more_unspoken_text_than_is_kept():
    text = f"One <think>{'x ' * 10_000}</think>two"
    assert words_and_speech(text, 400) == [("One", "One"), ("two", "two")]


PARTS = [*'a \n.,$*好。😀("%', "Bc", "12", "<break/>"]


@given(st.lists(st.sampled_from(PARTS), max_size=40).map("".join))
def test_the_way_that_text_is_cut_changes_no_word(text):
    assert words_and_speech(text, 1) == words_and_speech(text)
