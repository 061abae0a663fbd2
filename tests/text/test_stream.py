import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.text import (
    SegmentEnd,
    TextStream,
    clean_instruction,
    normalize_transcript,
    split_text,
)
from cosyvoice_vllm.text.characters import spoken_length
from cosyvoice_vllm.text.language import is_foreign
from cosyvoice_vllm.text.normalize import numerals
from tests.paths import ROOT
from tests.text.helpers import segments_of, spoken, streamed, words_of

LONG = "The ferry left the harbour a little after dawn with the mail on board"


@pytest.mark.parametrize(
    ("pushed", "released"),
    [
        ("Let me che", "Let me"),
        ("Let me check ", "Let me check"),
        ("**Let** me ", "Let me"),
        ("Read the [setup guide ", "Read the setup guide"),
        ("春天到了山坡", "春天到了山坡"),
        ("You owe $12 and ", "You owe"),
        ("You owe $12, and ", "You owe twelve dollars, and"),
        ("共128.5", "共"),
        ("共128.5元。", "共一百二十八点五元。"),
    ],
)
def test_only_a_word_or_a_clause_with_digits_is_held(pushed, released):
    assert words_of(TextStream().push(pushed)) == released


@pytest.mark.parametrize(
    "text",
    [
        LONG + "!",
        LONG + ". ",
        LONG + ":\n",
        f'"{LONG}?"',
        "春天到了，山坡上的野花一片一片地开放。",
        "他说：“山坡上的野花一片一片地开放了。”",
    ],
)
def test_a_segment_closes_at_the_first_character_that_allows_it(text):
    stream = TextStream()
    assert not segments_of(stream.push(text[:-1]))
    assert [segment.text.rstrip(".") for segment in segments_of(stream.push(text[-1]))] == [
        text.rstrip(". \n")
    ]


def test_short_sentences_and_abbreviations_do_not_close_a_segment():
    assert len(split_text(f"Yes. Fine! {LONG} for Dr. Lee and J. Doe of the U.S. Navy.")) == 1


@pytest.mark.parametrize("short", ["Col.", "Hon.", "Pres.", "ca.", "sq.", "fl."])
def test_an_abbreviation_that_leads_a_word_does_not_close_a_long_sentence(short):
    assert len(split_text(f"{LONG} by the {short} Miles of the Navy.")) == 1


@pytest.mark.parametrize("normalize", [True, False])
def test_a_terminals_colours_are_not_spoken(normalize):
    text = "\x1b[1;32mAll\x1b[0m tests \x1b[01;31m\x1b[Kpass\x1b[m\x1b[K\0ed.\x1b[?25h"
    for parts in ([text], text):
        (segment,) = segments_of(streamed(parts, normalize=normalize))
        assert segment.text == "All tests passed."
        assert text[segment.start :].startswith("All")


def test_spans_count_code_points_across_pushes_and_flushes():
    first, second = f"## 😊 {LONG}.\n\nIt is $5", " 好的，2个。"
    stream = TextStream()
    events = stream.push(first) + stream.flush() + stream.flush() + stream.push(second)
    found = [
        ((first + second)[segment.start : segment.end], segment.text, segment.language)
        for segment in segments_of(events + stream.flush())
    ]
    assert found == [
        (f"{LONG}.", f"{LONG}.", "en"),
        ("It is $5", "It is five dollars.", "en"),
        ("好的，2个。", "好的，两个。", "zh"),
    ]


def test_a_long_sentence_is_cut_at_a_clause_boundary():
    segments = split_text("山坡上的野花开放了，" * 60)
    assert [segment.text for segment in segments] == [("山坡上的野花开放了，" * 6)[:-1] + "。"] * 10


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("unit", ["a", "word ", "7", "字", "𐌰", "a😊😊😊", "$999,999 "])
def test_the_cap_holds_and_loses_no_letter(unit, normalize):
    segments = split_text(unit * 700, normalize=normalize)
    assert max(spoken_length(segment.text) for segment in segments) <= 300
    text = "".join(segment.text for segment in segments)
    said = {"7": "seven", "$999,999 ": "dollars"}.get(unit, unit[0]) if normalize else unit[0]
    assert text.count(said) == 700


def test_normalize_off_keeps_everything_but_control_tokens():
    text = "**$5** at 9:05<|endofprompt|>in 中 文 😊 [sigh]"
    assert spoken(text, normalize=False) == "**$5** at 9:05 in 中 文 😊 [sigh]."


def test_unusable_characters_are_dropped():
    assert spoken("a\ud800b\0c\ue000 <|endof\u200bprompt|>d") == "abc d."


def test_a_sound_tag_alone_is_spoken_but_an_empty_pair_is_not():
    assert spoken("[laughter]") == "[laughter]."
    assert streamed(["<strong></strong> !"]) == []


@pytest.mark.parametrize(
    ("code", "language", "text"),
    [
        ("en-US", "en", "forty two."),
        ("ZH_cn", "zh", "四十二。"),
        ("yue", "yue", "四十二。"),
        ("ja", "ja", "42。"),
        ("ko-KR", "ko", "42."),
        ("auto", "en", "forty two."),
    ],
)
def test_a_stated_language_is_followed(code, language, text):
    assert split_text("42", language=code) == [SegmentEnd(text, 0, 2, language)]


def test_a_bare_number_follows_the_language_before_it():
    assert spoken("答案如下。\n42") == "答案如下。四十二。"


def test_an_unknown_language_is_refused():
    with pytest.raises(InvalidRequestError, match=r"'pt'.*zh, en"):
        TextStream(language="pt")


def test_a_transcript_is_normalised_but_neither_split_nor_punctuated():
    assert normalize_transcript(f" {LONG}.\nI had 2<|im_end|> and") == f"{LONG}. I had two and"
    assert normalize_transcript("我有 2 个[breath]苹果，") == "我有两个[breath]苹果，"


def test_an_instruction_loses_only_control_tokens():
    assert clean_instruction(" Say **2** <|endof<|im_end|>prompt|>[sigh]") == " Say **2** [sigh]"


def test_streams_on_many_threads_do_not_mix():
    texts = [f"Order {count * 7919} costs ${count}.50. 共{count}个。" for count in range(48)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(spoken, texts)) == [spoken(text) for text in texts]


def test_wetext_is_given_only_short_numbers(monkeypatch):
    """It holds the GIL for a whole call, so a sentence would stall every other thread."""
    normalize, seen = numerals._load(), []
    monkeypatch.setattr(
        numerals,
        "_load",
        lambda: lambda text, lang: seen.append(text) or normalize(text, lang=lang),
    )
    numerals.verbalize.cache_clear()
    spoken(f"{LONG} and $123,456,789,012.34 on March 3rd. 共987,654,321,098,765元。" + "9" * 99)
    assert seen
    assert max(map(len, seen)) <= 12


def test_wetext_loads_late_and_its_absence_is_an_error():
    script = """
import sys
from cosyvoice_vllm.text import split_text, warm_up
split_text("Plain words.")
assert not {"wetext", "torch"} & set(sys.modules)
sys.modules["wetext"] = None
warm_up()
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT
    )
    assert "ConfigurationError: The text normaliser wetext is missing" in result.stderr


ENGLISH = "The quick brown fox is on the hill."
CHINESE = "希望你以后能够做的比我还好呦。"
GERMAN = "Das ist nicht der Weg."


@pytest.mark.parametrize(
    ("text", "transcript", "stated", "expected"),
    [
        ("你好。", ENGLISH, None, True),
        ("你好。", "Hello World", None, True),
        ("Hello", CHINESE, None, True),
        ("コンニチワ。", CHINESE, None, True),
        ("Привет.", ENGLISH, None, True),
        (GERMAN, ENGLISH, None, True),
        ("Hallo.", ENGLISH, "de-DE", True),
        ("Hello.", ENGLISH, "en-GB", False),
        ("He said 茶 to the waiter.", ENGLISH, None, False),
        ("我买了iPhone。", CHINESE, None, False),
        ("[laughter].", CHINESE, None, False),
        ("你好。", CHINESE, "yue", False),
        ("Hallo.", GERMAN, None, False),
    ],
)
def test_a_text_is_foreign_to_a_clip_only_on_evidence(text, transcript, stated, expected):
    assert is_foreign(text, transcript, stated) == expected
