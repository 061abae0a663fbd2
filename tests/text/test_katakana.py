"""CosyVoice3 gets Japanese as katakana. The readings are model-labelled."""

import sys

import pytest

from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.text import TextStream, katakana, normalize_transcript
from tests.text.helpers import segments_of, spoken, streamed, words_of
from tests.text.test_words import words_and_speech


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("過去は単に過ぎ去ったものではない。", "カコ ワ タンニ スギサッ タ モノ デ ワ ナイ。"),
        ("昨日、猫が8匹と2人。", "キノー、ネコ ガ ハッ ピキ ト フタリ。"),
        ("4月1日の9:05に¥300", "シガツ ツイタチ ノ ク ジ ゴ フン ニ サン ビャク エン。"),
        ("Zorgleを5km[laughter]", "Zorgle ヲ ゴ キロメートル[laughter]。"),
        ("第1章 猫の話", "ダイ イッ ショー ネコ ノ ハナシ。"),
        ("はい。東京。", "ハイ。トーキョー。"),
        ("レキシ テキ セカイ", "レキシ テキ セカイ。"),
        ("奈雪の茶很好喝，我们去吧。", "奈雪の茶很好喝，我们去吧。"),
        ("中国人民。Hello.", "中国人民。Hello."),
    ],
)
def test_japanese_and_only_japanese_is_converted(text, expected):
    whole = spoken(text, extended=True)
    assert whole.replace("。 ", "。") == expected.replace("。 ", "。")
    assert " ".join(s.text for s in segments_of(streamed(text, extended=True))) == whole


def test_kanji_alone_are_japanese_if_the_request_says_so():
    assert spoken("東京", language="ja", extended=True) == "トーキョー。"


def test_streamed_chinese_does_not_wait_for_its_clause():
    assert words_of(TextStream(extended=True).push("我们这样")) == "我们这样"


def test_word_times_point_into_the_callers_text():
    pairs = words_and_speech("本を1000円で", 1, extended=True)
    assert pairs == [("本", "ホン"), ("を", "ヲ"), ("1000", "セン"), ("円", "エン"), ("で", "デ")]


def test_a_transcript_is_converted_too():
    assert normalize_transcript("本を読む", katakana=True) == "ホン ヲ ヨム"


def test_without_the_extra_only_katakana_is_accepted(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopenjtalk", None)
    katakana._dictionary.cache_clear()
    with pytest.raises(ConfigurationError, match=r"extra \[ja\]"):
        spoken("本を読む", extended=True)
    assert spoken("ホン ヲ ヨム", extended=True) == "ホン ヲ ヨム。"
    assert spoken("本を読む") == "本を読む。"
