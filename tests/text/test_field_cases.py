"""Inputs that CosyVoice servers misread, and everyday text. The cases are model-labelled."""

import json
import re
from pathlib import Path

import pytest

from tests.text.helpers import segments_of, streamed

LINES = [
    line
    for name in ("texts.jsonl", "everyday_texts.jsonl")
    for line in Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()
]


@pytest.mark.parametrize("is_whole", [True, False], ids=["whole", "by_character"])
@pytest.mark.parametrize("case", [json.loads(line) for line in LINES], ids=lambda case: case["why"])
def test_case(case, is_whole):
    events = streamed([case["text"]] if is_whole else case["text"], language=case["lang"])
    text = " ".join(segment.text for segment in segments_of(events))
    for pattern in case["must_contain"]:
        assert re.search(pattern, text, re.IGNORECASE)
    for pattern in case["must_not_contain"]:
        assert not re.search(pattern, text, re.IGNORECASE)
