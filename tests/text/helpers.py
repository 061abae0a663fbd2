from itertools import pairwise

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from cosyvoice_vllm.text import SegmentEnd, TextStream, Words, split_text


def seeded(max_examples):
    return settings(
        max_examples=max_examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


def spoken(text, **options):
    return " ".join(segment.text for segment in split_text(text, **options))


def streamed(parts, **options):
    """The events for `parts` pushed one after another, then flushed."""
    stream = TextStream(**options)
    return [event for part in parts for event in stream.push(part)] + stream.flush()


def segments_of(events):
    return [event for event in events if isinstance(event, SegmentEnd)]


def words_of(events):
    return "".join(event.text for event in events if isinstance(event, Words))


def cut(text, positions):
    bounds = sorted({0, len(text), *(position % (len(text) + 1) for position in positions)})
    return [text[start:end] for start, end in pairwise(bounds)]


CUTS = st.lists(st.integers(0, 10_000), max_size=30)
# Uniformly random text would almost never reach a rule, so most of it is made of their parts.
FRAGMENTS = [
    *" \n\r\t.,!?:;-–~/\\|*_#`'\"“”()[]<>{}$€¥%°+=&@^×²½①。，！？、：【】…",
    *[
        " ",
        " ",
        " ",
        ". ",
        ", ",
        "\n",
        "\n- ",
        "\n1. ",
        "\n## ",
        "**",
        "```",
        "---",
        "](",
        "](a.b)",
    ],
    *["0", "1", "2", "12", "007", "1987", "2024", "1,204", "3.14", "9:05", "13800138000", "９"],
    *["the", "No.", "Jan.", "March", "Dr.", "USD", "km", "pm", "th", "'s", "'ll", "code is ", "x"],
    *["example.com", "https://", "nginx", "New York", "New", "caf", "e\u0301", "\u0315", "\u0338"],
    *[
        "你好",
        "第",
        "年",
        "个",
        "验证码",
        "春天到了山坡上的野花",
        "りんご",
        "か",
        "\u3099",
        "사과",
        "ᄀ",
        "ᅡ",
    ],
    *[
        "続きを読む",
        "初始化",
        "[laughter]",
        "[laugh",
        "<strong>",
        "</strong>",
        "<br>",
        "&amp;",
        "&#60;",
    ],
    *[
        "<|endofprompt|>",
        "<|",
        "|>",
        "\\frac{1}{2}",
        "😊",
        "👨‍👩‍👧",
        "\ud800",
        "\x1b[",
        "\x1b[1;32m",
        "\0",
        "\ue001",
        "\u200b",
    ],
    "a sentence that is long enough to let a segment close at its end",
]
ANY_TEXT = st.lists(
    st.one_of(*[st.sampled_from(FRAGMENTS)] * 2, st.sampled_from(FRAGMENTS[:66]), st.characters()),
    min_size=5,
    max_size=60,
).map("".join)
