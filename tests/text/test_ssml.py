import pytest

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.text import Pause, SegmentEnd, TextStream


def read(text, size, **options):
    stream = TextStream(**options)
    events = [e for at in range(0, len(text), size) for e in stream.push(text[at : at + size])]
    return [
        event.text if isinstance(event, SegmentEnd) else event.seconds
        for event in (*events, *stream.flush())
        if isinstance(event, SegmentEnd | Pause)
    ]


@pytest.mark.parametrize("size", [1, 10**6])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('Wait. <break time="300ms"/> Go.', ["Wait.", 0.3, "Go."]),
        ("It is 5<break time='1.5s' />6 more", ["It is five.", 1.5, "six more."]),
        ("<BREAK TIME=2S/>Hi<break>", [2, "Hi.", 0.5]),
        ('A <break strength="x-strong"></break> b <break time="0s"/>c', ["A.", 1, "b c."]),
        ("好<break time=“250 ms”/>的", ["好。", 0.25, "的。"]),
        ('The <sub alias="World Wide Web">WWW</sub>.', ["The World Wide Web."]),
        ("<sub alias='A &amp; 2'>x</sub>", ["A and two."]),
        ('<say-as interpret-as="characters">nasa</say-as>', ["N A S A."]),
        ('<say-as interpret-as="characters">B5m</say-as>', ["B, five, M."]),
        ('Dial <say-as interpret-as="digits">1990</say-as>.', ["Dial one nine nine zero."]),
        ('<say-as interpret-as="cardinal">12</say-as>', ["twelve."]),
        ('<speak><prosody rate="slow">Hi</prosody> <x:y a="b">you</x:y></speak>', ["Hi you."]),
        ("<think>a < b, <b>so</b> <break/></think>\n\nYes.", ["Yes."]),
        ("<think>" + "long " * 2000, []),
        ("A\U000f0100 breakfast", ["A breakfast."]),
    ],
)
def test_tags(text, expected, size):
    assert read(text, size) == expected


def test_a_break_holds_without_normalising():
    assert read('5 <break time="1s"/> 6', 3, normalize=False) == ["5.", 1, "6."]


@pytest.mark.parametrize(("time", "seconds"), [("11s", 10), ("soon", 0.5), ("-1s", 0.5)])
def test_a_time_that_cannot_be_kept_gives_a_warning(time, seconds):
    (pause,) = TextStream().push(f'<break time="{time}"/>')
    assert pause.seconds == seconds
    assert f"{seconds} s" in pause.warning


def cast(text, size, **options):
    stream = TextStream(**options)
    events = [e for at in range(0, len(text), size) for e in stream.push(text[at : at + size])]
    return [(e.voice, e.text) for e in (*events, *stream.flush()) if isinstance(e, SegmentEnd)]


@pytest.mark.parametrize("size", [1, 10**6])
@pytest.mark.parametrize("normalize", [True, False])
def test_a_voice_holds_until_its_tag_closes(size, normalize):
    text = """Hi <voice name="a">one <VOICE NAME='中文女'>two</voice> three</voice>. Bye"""
    assert cast(text, size, normalize=normalize) == [
        (None, "Hi."),
        ("a", "one."),
        ("中文女", "two."),
        ("a", "three."),
        (None, "Bye."),
    ]


def test_a_voice_tag_without_a_name_changes_nothing():
    text = '<voice name="a">One <voice gender="male">two</voice> three</voice></voice> four'
    assert cast(text, 1) == [("a", "One two three."), (None, "four.")]


@pytest.mark.parametrize("character", "\uffff\U000fffff\U0010fffe\U0010ffff", ids=ascii)
def test_a_noncharacter_is_no_change_of_voice(character):
    text = f"One {character} two."
    assert cast(text, 1) == [(None, text)]


def test_forbidden_voice_tags_lose_no_words():
    assert cast('One <voice name="a">two</voice>.', 1, voice_tags=False) == [(None, "One two.")]


def test_a_text_may_name_only_so_many_voices():
    with pytest.raises(InvalidRequestError, match="more than 100 voices"):
        cast("".join(f'<voice name="v{n}">a</voice>' for n in range(101)), 10**6)
