"""Streamed text against upstream's scripted runs, case by case."""

import json
from dataclasses import replace

import pytest

from cosyvoice_vllm.checkpoint.families import COSYVOICE3
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.core.options import Interleaving
from cosyvoice_vllm.engine.loading import load_tokenizer
from cosyvoice_vllm.lm.interleaver import Interleaver
from tests.lm.test_interleaver import drive, shorten
from tests.paths import GOLDEN3
from tests.tiny import tiny_cosyvoice3

VOCABULARY, DELIMITER = COSYVOICE3.vocabulary(6561, 151936), 151646
OPENING = f"sos t50-51 t{DELIMITER} "
UPSTREAM = {
    case["name"]: case for case in json.loads((GOLDEN3 / "bistream.json").read_text())["cases"]
}


def replay(name):
    """What upstream and we have fed after the system prompt, up to the last stretch of speech."""
    case, folder = UPSTREAM[name], open_folder(tiny_cosyvoice3())
    tokenizer = load_tokenizer(folder)
    delimiter = tokenizer.end_of_prompt_id
    ids = tuple(delimiter if token == DELIMITER else token for token in case["prompt_text"])
    prompt = replace(
        folder.family.prompt_format.from_ids(ids, tokenizer), speech=tuple(case["prompt_speech"])
    )
    layout = Interleaver(folder.config.lm, prompt, Interleaving.INTERLEAVE, 0, 500)
    requests = drive(layout, [event["text"] for event in case["events"] if "text" in event])
    offset = VOCABULARY.text_offset
    names = {VOCABULARY.sos: "sos", VOCABULARY.task: "task", offset + delimiter: f"t{DELIMITER}"}
    ours = " ".join(
        names.get(token) or (f"t{token - offset}" if token >= offset else f"s{token}")
        for token in requests[-1].prompt
    )
    both = shorten(case["fed"].partition("task")[0] + "task"), shorten(ours)
    assert all(fed.startswith(OPENING) for fed in both)
    return [fed.removeprefix(OPENING) for fed in both]


@pytest.mark.parametrize(("name", "twice"), [("prompt", 2022), ("second_marker_is_text", 2004)])
def test_equal_to_upstream_but_for_the_token_that_it_feeds_twice(name, twice):
    upstream, ours = replay(name)
    assert ours == upstream.replace(f"-{twice} s{twice} ", f"-{twice} ") != upstream


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("instruction_only", "t200-204 s2000-2014 t205-209 s2015-2029 t210-211 task"),
        ("instruction_only_under_5_tokens", "t200-202 task"),
    ],
)
def test_upstream_speaks_before_any_text_and_we_do_not(name, expected):
    upstream, ours = replay(name)
    assert upstream.startswith("s2000-2014")
    assert ours == expected


def test_upstream_drops_the_prompt_speech_that_found_no_group_and_we_do_not():
    upstream, ours = replay("text_ends_before_prompt_speech_is_consumed")
    assert ours == f"{upstream} s1030-1049"
