"""CosyVoice3's tags for sounds, and five more languages. The readings are model-labelled."""

import pytest

from tests.text.helpers import segments_of, spoken, streamed


def read(text, **options):
    whole = spoken(text, **options)
    assert " ".join(segment.text for segment in segments_of(streamed(text, **options))) == whole
    return whole


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("银[h][áng]给[j][ǐ]予5元。", "银[h][áng]给[j][ǐ]予五元。"),
        ("银[h][a\u0301ng]。", "银[h][áng]。"),
        ("I **[R][EH1][D]** 3 books.", "I [R][EH1][D] three books."),
        ("Use x[i], dp[j][i] and m[R][D].", "Use x i, dp j i and m R D."),
    ],
)
def test_tags_for_sounds_survive_and_indexes_do_not_become_them(text, expected):
    assert read(text, extended=True) == expected


def test_a_respelling_may_be_tags_for_sounds():
    pronunciations = {"read": "[R][EH1][D]", "行长": "[h][áng]长"}
    assert read("I read it.", extended=True, pronunciations=pronunciations) == "I [R][EH1][D] it."
    assert read("王行长。", extended=True, pronunciations=pronunciations) == "王[h][áng]长。"


def test_a_model_without_those_tags_gets_none():
    assert "[" not in read("I [R][EH1][D] it at the 银[h][áng].")


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("de", "Wir treffen uns um 8 Uhr.", "Wir treffen uns um acht Uhr."),
        (
            "de",
            "Das kostet 1.200,50 € und ist 12,5 % mehr.",
            "Das kostet eintausendzweihundert Euro und fünfzig Cent "
            "und ist zwölf Komma fünf Prozent mehr.",
        ),
        (
            "de",
            "Es ist am 3. Oktober 1990 um 14:30 Uhr.",
            "Es ist am dritten Oktober neunzehnhundertneunzig um vierzehn Uhr dreißig.",
        ),
        (
            "fr",
            "Il est 8 h 30 et le prix est de 1 200,50 € soit 12 %.",
            "Il est huit heures trente et le prix est de mille deux cents euros "
            "et cinquante centimes soit douze pour cent.",
        ),
        (
            "es",
            "El libro cuesta 21,50 € y es un 15 % más.",
            "El libro cuesta veintiún euros con cincuenta céntimos y es un quince por ciento más.",
        ),
        (
            "it",
            "Il libro costa 1,50 € e il 20% in più.",
            "Il libro costa un euro e cinquanta centesimi e il venti per cento in più.",
        ),
        (
            "ru",
            "Это стоит 21 ₽ или 2 $, то есть 22%.",
            "Это стоит двадцать один рубль или два доллара, то есть двадцать два процента.",
        ),
    ],
)
def test_numbers_money_and_percentages(language, text, expected):
    assert read(text, language=language) == expected
    assert read(text, extended=True) == expected
