"""Texts against transcripts. Languages other than English are tested only in this way."""

import pytest

from cosyvoice_vllm.proofreading.comparison import compare, find_doubtful

RAIN = "She opened the window and listened to the rain."
BANK = "他每天早上去银行工作，晚上回家吃饭。"


@pytest.mark.parametrize(
    ("language", "said", "heard"),
    [
        ("en", RAIN, " she opened the window, and listened to the rain"),
        ("en", "Their knight rode two miles.", "There night road to Miles."),
        ("en", "The grey harbour’s colour.", "The gray harbor's color."),
        ("en", "You'll see the light house.", "You will see the lighthouse."),
        ("en", "He met Siobhan and Nora Quill.", "He met Shivon and Norak will."),
        (
            "en",
            "Mrs. Hill of Mill St. met Dr. Ross.",
            "Missus Hill of Mill Street met Doctor Ross.",
        ),
        ("en", "The BBC said so.", "The B.B.C. said so."),
        ("en", "It was nineteen eighty-seven.", "It was 1987."),
        ("en", "One thousand nine hundred and eighty-seven cats.", "1987 cats."),
        ("en", "It was 1987, and 21 came.", "It was nineteen eighty-seven, and twenty-one came."),
        ("en", "We left at seven thirty.", "We left at 7.30."),
        ("en", "We left at seven oh five.", "We left at 705."),
        ("en", "Call five five five one two one two.", "Call 555-1212."),
        ("en", "A hundred men saw three point five.", "100 men saw 3.5."),
        ("en", "Twenty five thousand dollars, or two percent.", "$25,000 or 2%."),
        ("en", "Henry the Eighth came.", "Henry VIII came."),
        ("en", "On the third of May.", "On the 3rd of May."),
        ("en", "Well [laughter] <strong>no</strong>.", "Well, ha ha, (laughs) no."),
        ("en", "A [M][AY0][N][UW1][T] part.", "A minute part."),
        ("en", "The kaffay is shut.", "The café is shut."),
        ("zh", BANK, "她每天早上去銀行工做,晚上回家吃飯"),
        ("zh", "他在长城上行走，觉得很快乐。", "他在長城上行走,覺得很快樂"),
        ("zh", "张伟和李静在这里。", "章炜和黎晶在这里"),
        ("zh", "二零二四年有两百人，占百分之十五。", "2024年有200人,占15%"),
        ("zh", "电话是幺三八。", "电话是138"),
        ("zh", "报道[j][ǐ]予好评。", "报道给予好评"),
        ("zh", "我用iPhone打电话。", "我用 iphone 打电话"),
        ("ja", "それは分かる。", "それはわかる"),
        ("ja", "ネコ ガ ハッ ピキ イ マス。", "猫が8匹います"),
        ("ko", "학교에 갑니다.", "학교 에 갑니다"),
        ("de", "Es kostet einundzwanzig Euro.", "Es kostet 21 Euro."),
        ("ru", "Ещё два дня.", "Еще 2 дня"),
    ],
)
def test_another_spelling_of_the_same_sounds_is_no_difference(language, said, heard):
    assert compare(said, heard, language).describe() == ""


@pytest.mark.parametrize(
    ("language", "said", "heard", "description"),
    [
        ("en", RAIN, "She opened the window and listened.", 'missing "to the rain"'),
        ("en", RAIN, "She listened to the rain.", 'missing "opened the window and"'),
        ("en", RAIN, RAIN + " Good night.", 'added "Good night"'),
        ("en", RAIN, RAIN.replace("and", "and listened and"), 'repeated "and listened"'),
        ("en", RAIN, RAIN.replace("the rain", "the the rain"), 'repeated "the"'),
        ("en", RAIN, RAIN.replace("window", "cupboard"), '"window" heard as "cupboard"'),
        ("en", "I did not go.", "I did go.", 'missing "not"'),
        ("en", "Pay fifteen now.", "Pay 50 now.", '"fifteen" heard as "fifty"'),
        ("en", "Pay twenty-five now.", "Pay 20 now.", 'missing "five"'),
        ("en", "He met Siobhan there.", "He met there.", 'missing "Siobhan"'),
        ("en", "A.", "", 'missing "A"'),
        ("zh", BANK, "他每天早上去銀行工作", 'missing "晚上回家吃饭"'),
        ("zh", BANK, BANK.replace("工作", "工作工作"), 'repeated "工作"'),
        ("zh", BANK, BANK.replace("银行", "学校"), '"银行" heard as "学校"'),
        ("zh", "我不想去。", "我想去", 'missing "不"'),
        ("zh", "我有一个。", "我有7个", '"一" heard as "七"'),
        ("ja", "ネコ ガ ハッ ピキ イ マス。", "猫がいます", 'missing "ハッ ピキ"'),
        ("de", "Wir gehen heute nach Hause.", "Wir gehen nach Hause.", 'missing "heute"'),
    ],
)
def test_a_fault_is_named(language, said, heard, description):
    assert compare(said, heard, language).describe() == description


def test_a_transcript_that_has_run_away_is_a_fault_like_any_other():
    assert compare("Yes.", "999999999999," * 30, "en").num_wrong_words > 30


def test_another_sentence_is_worse_than_a_lost_ending():
    other = compare(RAIN, "Nobody knew why Nora's lights had gone out.", "en")
    assert other.num_wrong_words > compare(RAIN, RAIN[:-13], "en").num_wrong_words == 3


@pytest.mark.parametrize(
    ("heard", "expected"),
    [
        ("We sat down early. Bread was passed around. Nobody spoke.", [False, False, False]),
        ("We sat down early. Bread around. Nobody spoke.", [False, True, False]),
        (
            "We sat down early. Well then. Bread was passed around. Nobody spoke.",
            [True, True, False],
        ),
        ("So we sat down early. Bread was passed around. Nobody spoke.", [True, False, False]),
        ("We sat down early. Bread was passed around. Nobody spoke. Bye.", [False, False, True]),
        ("", [True, True, True]),
    ],
)
def test_of_texts_heard_in_a_row_those_at_a_difference_are_doubtful(heard, expected):
    texts = ["We sat down early.", "Bread was passed around.", "Nobody spoke."]
    assert find_doubtful(texts, heard, "en") == expected
