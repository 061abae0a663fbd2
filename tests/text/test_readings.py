"""How each kind of number, symbol and markup is read, with the language left to detection."""

import random
import re
from pathlib import Path

import pytest
from num2words import num2words

from cosyvoice_vllm.text.normalize.numerals import (
    chinese_cardinal,
    english_cardinal,
    english_ordinal,
)
from tests.text.helpers import segments_of, spoken, streamed

BLOCKS = Path(__file__).with_name("readings.txt").read_text(encoding="utf-8").strip().split("\n\n")
READINGS = [block.split("\n") for block in BLOCKS[1:]]


@pytest.mark.parametrize(("written", "reading"), READINGS, ids=range(len(READINGS)))
def test_reading(written, reading):
    text = written.replace("\\n", "\n")
    assert spoken(text) == reading
    assert " ".join(segment.text for segment in segments_of(streamed(text))) == reading


@pytest.mark.parametrize(
    "text",
    [
        "No. I asked Dr. Lee, Mrs. O'Neil and J. K. Rowling, Ph.D., in Jan. or May.",
        'He said, "Wait... really?!" — and/or left (e.g., for the U.S.); who knows?',
        "The café's naïve, well-known owner isn't in: she's at St. Mary's.",
        "会議は2030年5月、10:30〜11:00に始まります。",
        "가격은 12,000원입니다.",
    ],
)
def test_text_with_nothing_to_read_is_unchanged(text):
    assert spoken(text) == text


def some_numbers():
    generator = random.Random(0)
    round_ones = [10**high + 10**low for high in range(15) for low in range(high)]
    others = [generator.randrange(10 ** generator.randint(3, 15)) for _ in range(200)]
    return [*range(130), 1263, 10086, *round_ones, *others]


def test_english_numbers_agree_with_num2words():
    def words(text):
        return [word for word in re.findall("[a-z]+", text) if word != "and"]

    for value in some_numbers():
        assert words(english_cardinal(value)) == words(num2words(value))
        assert words(english_ordinal(value)) == words(num2words(value, to="ordinal"))


def test_chinese_numbers_keep_their_value():
    def parse(text):
        for unit, size in zip("亿万千百十", (10**8, 10**4, 1000, 100, 10), strict=True):
            if unit in text:
                high, _, low = text.rpartition(unit)
                return (parse(high) if high else 1) * size + parse(low)
        return "零一二三四五六七八九".index(text.lstrip("零").replace("两", "二") or "零")

    for value in some_numbers():
        assert parse(chinese_cardinal(value)) == value


@pytest.mark.parametrize(
    ("language", "month", "day"),
    [("en-GB", "April", "third"), ("en_AU", "April", "third"), ("en-US", "March", "fourth")],
)
@pytest.mark.parametrize("date", ["03/04/2025", "3-4-2025", "3/4/25", "3/4"])
def test_the_region_says_whether_the_day_comes_first(language, month, day, date):
    assert spoken(f"Due {date}", language=language).startswith(f"Due {month} {day}")


@pytest.mark.parametrize("date", ["25/12/2025", "12/25/2025", "2025-12-25", "25.12.2025"])
def test_a_date_with_one_meaning_keeps_it_in_every_region(date):
    assert spoken(date, language="en-GB") == "December twenty fifth, twenty twenty five."
