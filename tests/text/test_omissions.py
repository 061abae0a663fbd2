"""Every word is either spoken or on the record of what was left out."""

import random
import re

import pytest

from cosyvoice_vllm.text import OmissionWarnings, TextStream, left_out, without_tags
from cosyvoice_vllm.text.asides import MAX_THOUGHT_LENGTH
from tests.text.helpers import cut, segments_of, spoken, streamed


def said(events):
    return " ".join(segment.text for segment in segments_of(events))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Use the <think> tag. It is at nine.", "Use the think tag. It is at nine."),
        ("Put it in <think> first. It is at nine.", "Put it in think first. It is at nine."),
        ("<think> is a tag.", "think is a tag."),
        ("Write <think> and </think>.", "Write think and think."),
        ("<Run> the wolf said. Press <A>.", "Run the wolf said. Press A."),
        ("Type clone <repo_url>.", "Type clone repo url."),
        ("<Status: HP=9>", "Status: HP equals nine."),
        ("<mood>Fine</mood>, <B>yes</B>.", "Fine, yes."),
        ("Press [1] for help. It is [42].", "Press one for help. It is forty two."),
        ("Cast [Fire][Ice]. [Anna](smiling) waves.", "Cast Fire Ice. Anna(smiling) waves."),
        ("好。【100】金币，获得【3】。", "好。一百金币，获得三。"),
        ("~~~ The End ~~~", "The End."),
        ("[Bob]: #win at last", "Bob: win at last."),
        ("Take ❷ or ㉑ or ⓐ.", "Take two, or twenty one, or a."),
        ("\u2f00\u2f08在家。", "一人在家。"),
    ],
)
def test_in_doubt_it_is_spoken(text, expected):
    assert spoken(text) == said(streamed(text)) == expected
    assert not any(omission.is_words for omission in left_out(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<think>Hm.</think>Yes.", [("<think>Hm.</think>", "reasoning", True)]),
        ("<think>\n\n</think>Yes.", [("<think>\n\n</think>", "reasoning", False)]),
        ("<think>\nSo the", [("<think>\nSo the", "reasoning that is never closed", True)]),
        ("A <!-- b --> c", [("<!-- b -->", "comment", True)]),
        ("Sleep helps [2, 5].", [("[2, 5]", "note mark", True)]),
        ("See a.com/b?c=d now", [("?c=d", "address's query", True)]),
        ("A<br>b 😀", [("<br>", "tag", False), ("😀", "emoji", False)]),
        ('<sub alias="">WWW</sub>', [("WWW", "empty alias", True)]),
    ],
)
def test_the_record_gives_the_place_and_the_rule(text, expected):
    record = [(text[o.start : o.end], o.rule, o.is_words) for o in left_out(text)]
    assert [entry for entry in record if "sub" not in entry[0]] == expected


@pytest.mark.parametrize("before", ["", "Well. ", "Well "])
def test_a_flush_anywhere_in_a_thought_loses_nothing_after_it(before):
    thought = "<think>A plan, in short.</think>"
    for at in range(len("<think>"), len(thought)):
        stream = TextStream()
        events = stream.push(before + thought[:at]) + stream.flush(is_last=False)
        events += stream.push(thought[at:] + "It is at nine.") + stream.flush()
        assert said(events) == ("Well. " if before else "") + "It is at nine."


def test_a_flush_speaks_a_sentence_that_only_names_the_tag():
    stream = TextStream()
    events = stream.push("Put it in <think> first.")
    assert stream.is_at_clause_end
    assert said(events + stream.flush(is_last=False)) == "Put it in think first."


def test_only_a_thought_that_opens_the_text_may_be_of_any_length():
    thought = "<think>" + " " * MAX_THOUGHT_LENGTH + "Hm.</think>Yes."
    assert spoken("<think>So" + thought) == "Yes."
    assert spoken("Well. " + thought) == "Well. think Hm. Yes."


def test_text_after_a_comment_or_a_closed_tag_does_not_wait():
    assert TextStream().push("<!-- a --> <mood>Fine</mood> and ")[-1].text.endswith("and")


def test_warnings_are_few_and_quote_nothing():
    warnings = OmissionWarnings()
    for omission in left_out("**Hi** <b>you</b> " + "<!-- secret --> " * 1000):
        warnings.add(omission)
    assert warnings.messages() == [
        "Words were not spoken (comment): characters 18 to 33, the first of 1,000 places."
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<think>Hm.</think>\n\nIt is $5 😀", "It is $5 😀"),
        ('Wait <break time="1s"/> now<br>go[laughter].', "Wait now go."),
        ('un<b>real</b> <sub alias="web">WWW</sub> <voice name="a">hi</voice>!', "unreal WWW hi!"),
        ("用四川话说<|endofprompt|>你<break/>好<strong>啊</strong>", "你好啊"),
        ("<Run>, a < b, 一张[S]级卡牌【设置】", "<Run>, a < b, 一张[S]级卡牌【设置】"),
    ],
)
def test_a_subtitle_shows_the_text_without_its_tags(text, expected):
    assert without_tags(text) == expected


# Each @ becomes a word that is used once. The first kinds must be spoken whole.
SPOKEN = [
    *("@ @", "@, @.", "@!", "**@**", "_@_", "`@`", "[@]", "[@][@]", "[@](@)", "【@】", "(@)"),
    *("\n# @\n", "\n- @\n", "\n1. @\n", "\n> @\n", "\n| @ | @ |\n|--|--|\n", "\n~~~ @ @\n"),
    *("<@>", "<b>@</b>", "<p>@</p>", "@ < @", "@ > @", "[@](https://a.bc/d)", "![@](a.png)"),
    *('@<break time="1s"/>@', '<voice name="a">@</voice>', "@ 😀", "@ $5", "$@$", "我们@。", "@\n"),
    *("the <think> tag @", "<title> @", "@ [1] @", "\n[@]: #1 @ @\n"),
]
MAY_BE_DROPPED = [
    *("<think>@ @</think>", "<think>@", "@</think>", "<!-- @ -->", "<!-- @", "-->", "</thi"),
    *("<script>@</script>", "<style>@", "a.com/b?@=@", "\n[@]: https://@.com\n", "@<sup>[@]</sup>"),
]


def generated_reply(generator):
    kinds = SPOKEN + MAY_BE_DROPPED * generator.randrange(2)
    chosen = generator.choices(kinds, k=generator.randint(1, 14))
    names = (f"zq{first}{second}" for first in "abcdefgh" for second in "abcdefgh")
    text = re.sub("@", lambda _: next(names), " ".join(chosen))
    return text, not set(chosen) & set(MAY_BE_DROPPED)


def test_spoken_plus_recorded_equals_the_input():
    for seed in range(400):
        generator = random.Random(seed)
        text, is_all_spoken = generated_reply(generator)
        record = []
        stream = TextStream(on_omission=record.append)
        events = []
        for part in cut(text, generator.choices(range(10_000), k=generator.randrange(40))):
            events += stream.push(part)
            if stream.is_at_clause_end and generator.random() < 0.5:  # as flush_after does
                events += stream.flush(is_last=False)
        events += stream.flush()
        dropped = [o for o in record if o.is_words]
        kept = [
            word[0]
            for word in re.finditer("zq..", text)
            if not any(o.start <= word.start() and word.end() <= o.end for o in dropped)
        ]
        assert re.findall("zq..", said(events)) == kept, (seed, text)
        assert not (is_all_spoken and dropped), (seed, text)
