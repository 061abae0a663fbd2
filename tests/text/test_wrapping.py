"""Hard-wrapped prose is joined, and other line breaks stay boundaries."""

import textwrap

import pytest

from tests.text.helpers import segments_of, spoken, streamed

PROSE = (
    "The ferry left the harbour a little after dawn, with the mail on board and a well-known "
    "doctor asleep in the saloon. Nobody on the quay had seen him arrive, though Mr. Lee swore "
    "later that he had carried the bags himself and been paid for it in foreign coins."
)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", " \n", "\n  "])
@pytest.mark.parametrize("width", [45, 60, 72, 80, 100])
def test_wrapped_prose_is_read_as_one_paragraph(width, line_end):
    text = line_end.join(textwrap.wrap(PROSE, width, break_on_hyphens=line_end != " \n"))
    assert spoken(text) == spoken(PROSE)
    assert " ".join(segment.text for segment in segments_of(streamed(text))) == spoken(PROSE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("it was the\nworst of times", "it was the worst of times."),
        ("Ask Mr.\nLee about the\n5 boats", "Ask Mr. Lee about the five boats."),
        (
            "- a long item that is wrapped right\n  here\n- b",
            "a long item that is wrapped right here. b.",
        ),
        (
            "那年冬天雪下得很大，村里的路全都封了，我们只好在家里等\n消息。",
            "那年冬天雪下得很大，村里的路全都封了，我们只好在家里等消息。",
        ),
    ],
)
def test_a_line_that_plainly_goes_on_is_joined(text, expected):
    assert spoken(text) == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["eggs", "milk", "log in", "plan B"],
        [
            "The river keeps its counsel through the night",
            "And gives the morning nothing but its light",
        ],
        ["so little rests", "upon", "a green gate"],
        ["# A heading that is long enough to be a line", "then a paragraph"],
        ["Here is a line that is long enough to be wrapped", "a) and an item"],
        ["Here is a line that is long enough to be wrapped", "", "and a paragraph"],
        ["first: a setting with quite a long value", "second: another"],
        ["床前明月光", "疑是地上霜"],
    ],
)
def test_lists_headings_and_verse_keep_their_breaks(lines):
    assert spoken("\n".join(lines)) == spoken("\n\n".join(lines))
