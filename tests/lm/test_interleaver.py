import itertools
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cosyvoice_vllm.checkpoint.config import LmConfig, SamplingConfig
from cosyvoice_vllm.checkpoint.families import COSYVOICE2
from cosyvoice_vllm.checkpoint.prompt_format import LmPrompt
from cosyvoice_vllm.core.options import MAX_SEGMENT_TOKENS, Interleaving
from cosyvoice_vllm.lm.interleaver import Interleaver
from tests.paths import GOLDEN

VOCABULARY = COSYVOICE2.vocabulary(6561, 2048)
UPSTREAM = {
    case["name"]: case for case in json.loads((GOLDEN / "bistream.json").read_text())["cases"]
}


def make(prompt=None, mode=Interleaving.INTERLEAVE, mix_ratio=(5, 15), **bounds):
    config = LmConfig(
        VOCABULARY, SamplingConfig(0.8, 25, 10, 1, 6561, 6561), mix_ratio, 8, 8, 1, 1, 1, 1e-6, 1e6
    )
    return Interleaver(config, prompt or LmPrompt(), mode, **bounds)


def drive(interleaver, pieces, tail=4, speech=None):
    """A model that counts up from 2000, and ends `tail` tokens after TASK if it may."""
    speech = [] if speech is None else speech
    requests = []
    for piece in [*pieces, None]:
        interleaver.add_text(piece or (), is_last=piece is None)
        while request := interleaver.next_request(1, speech):
            requests.append(request)
            count = min(max(request.min_tokens, tail), request.max_tokens)
            speech += range(2000 + len(speech), 2000 + len(speech) + count)
            if count < request.max_tokens:
                break
    return requests


def spell(ids):
    """As `fed` in bistream.json, with runs shortened."""
    names = {VOCABULARY.sos: "sos", VOCABULARY.task: "task"}
    offset = VOCABULARY.text_offset
    return shorten(
        " ".join(names.get(i) or (f"t{i - offset}" if i >= offset else f"s{i}") for i in ids)
    )


def shorten(fed):
    """t1 t2 t3 becomes t1-3."""
    runs = []
    for word in fed.split():
        kind, number = re.fullmatch(r"(\D+)(\d*)", word).groups()
        if number and runs and runs[-1][0] == kind and runs[-1][2] == int(number) - 1:
            runs[-1][2] += 1
        else:
            runs.append([kind, *[int(number) if number else None] * 2])
    return " ".join(k if a is None else f"{k}{a}" + f"-{b}" * (a != b) for k, a, b in runs)


def replay(name):
    """What upstream and we have fed when the last stretch of speech begins."""
    case = UPSTREAM[name]
    prompt = LmPrompt(transcript=tuple(case["prompt_text"]), speech=tuple(case["prompt_speech"]))
    pieces = [event["text"] for event in case["events"] if "text" in event]
    requests = drive(make(prompt, min_tokens=0, max_tokens=500), pieces)
    return shorten(case["fed"].partition("task")[0] + "task"), spell(requests[-1].prompt)


@pytest.mark.parametrize("name", ["no_prompt_under_5_tokens", "no_text_at_all"])
def test_equal_to_upstream(name):
    upstream, ours = replay(name)
    assert ours == upstream


@pytest.mark.parametrize(
    "name", ["no_prompt", "no_prompt_text_multiple_of_5", "prompt", "multi_token_pieces"]
)
def test_upstream_feeds_the_last_token_twice_and_we_do_not(name):
    upstream, ours = replay(name)
    doubled = re.compile(r"-(\d+) s\1 ")
    assert doubled.search(upstream)
    if name == "multi_token_pieces":  # it also leaves a whole group of text for after the end
        assert ours.endswith("t215-219 s2045-2059 task")
    else:
        assert ours == doubled.sub(r"-\1 ", upstream)


@pytest.mark.parametrize(
    ("name", "theirs", "expected"),
    [
        # Upstream drops the prompt speech that found no group, and the model then says it again.
        ("prompt_under_5_tokens", "t200-201 task", "t200-201 task s1015-1019"),
        ("text_ends_before_prompt_speech_is_consumed", "t206-207 task", "t206-207 task s1060-1086"),
        # Upstream generates a second group of speech with no text before it.
        ("prompt_speech_multiple_of_15", "s1015-1029 s2000-2014", "s1015-1029 t203-207 s2000-2014"),
        # Upstream takes one group for each arrival, and we take every complete one.
        ("prompt_text_backlog", "t110-118 t200-201 task", "t115-118 t200 s2035-2049 t201 task"),
    ],
)
def test_other_deliberate_differences(name, theirs, expected):
    upstream, ours = replay(name)
    assert theirs in upstream
    assert expected in ours


def test_a_group_cannot_end_early():
    """So upstream's cases that sample fill, or the unused id, cannot happen."""
    *groups, closing = drive(make(LmPrompt(speech=(1,) * 22)), [range(21)])
    assert [(r.min_tokens, r.max_tokens) for r in groups] == [(8, 8), (15, 15), (15, 15)]
    assert (closing.min_tokens, closing.max_tokens) == (2 * 21 - 38, 20 * 21 - 38)


def test_an_instruction_comes_first_and_whole():
    requests = drive(make(LmPrompt(instruction=tuple(range(100, 109)))), [range(200, 206)])
    assert spell(requests[-1].prompt) == "sos t100-108 t200-204 s2000-2014 t205 task"


def test_the_window_carries_over_and_holds_generated_speech_only():
    first, second, third, _ = drive(make(LmPrompt(speech=(7,) * 12)), [range(15)])
    assert (first.history, second.history) == ((), (2000, 2001, 2002))
    assert third.history == tuple(range(2008, 2018))
    assert len({first.seed, second.seed, third.seed}) == 3


def test_the_mix_ratio_is_the_folders():
    requests = drive(make(mix_ratio=(2, 7)), [range(5)])
    assert spell(requests[-1].prompt) == "sos t0-1 s2000-2006 t2-3 s2007-2013 t4 task"


@pytest.mark.parametrize(
    ("mode", "prompt", "is_interleaved"),
    [
        ("sentence", LmPrompt(), False),
        ("auto", LmPrompt(), True),
        ("auto", LmPrompt(transcript=(1,) * 15, speech=(1,) * 87), True),
        (
            "auto",
            LmPrompt(transcript=(1,) * 43, speech=(1,) * 250),
            False,
        ),  # the text ran out first
        ("auto", LmPrompt(transcript=(1,) * 19, speech=(1,) * 10), False),  # a fast reference
        ("auto", LmPrompt(instruction=(1,) * 9), False),
    ],
)
def test_which_modes_interleave_slow_text(mode, prompt, is_interleaved):
    interleaver = make(prompt, Interleaving(mode))
    requests = drive(interleaver, [[token] for token in range(25)])
    assert interleaver.is_interleaved == is_interleaved
    if not is_interleaved:
        assert requests == drive(make(prompt, Interleaving.SENTENCE), [range(25)])


def test_auto_does_not_interleave_complete_text():
    interleaver = make(mode=Interleaving.AUTO)
    interleaver.add_text(range(12), is_last=True)
    assert spell(interleaver.whole_request(1).prompt) == "sos t0-11 task"


@settings(derandomize=True, deadline=None, database=None)
@given(
    mode=st.sampled_from(Interleaving),
    sizes=st.lists(st.integers(0, 40), max_size=12),
    num_transcript=st.integers(0, 60),
    num_speech=st.integers(0, 200),
    tail=st.sampled_from([0, 9, 10**6]),
    max_tokens=st.none() | st.integers(1, 100),
)
def test_it_always_ends_and_loses_nothing(
    mode, sizes, num_transcript, num_speech, tail, max_tokens
):
    prompt = LmPrompt(transcript=tuple(range(num_transcript)), speech=tuple(range(num_speech)))
    ids = itertools.count(100)
    pieces = [list(itertools.islice(ids, size)) for size in sizes]
    interleaver = make(prompt, mode, max_tokens=max_tokens)
    generated = []
    requests = drive(interleaver, pieces, tail, generated)
    assert len(generated) <= (max_tokens or MAX_SEGMENT_TOKENS)
    has_stopped = interleaver.next_request(1, generated) is not None
    assert not has_stopped or tail < 10**6
    if has_stopped:
        fed = requests[-1].prompt
        text = [i - VOCABULARY.text_offset for i in fed if VOCABULARY.fill < i < VOCABULARY.sos]
        speech = [i for i in fed if i < VOCABULARY.eos]
        assert text == [*prompt.transcript, *itertools.chain(*pieces)]
        assert speech == [*prompt.speech, *generated[: len(speech) - num_speech]]
    if mode == Interleaving.INTERLEAVE and sizes:
        at_once = make(prompt, mode, max_tokens=max_tokens)
        assert drive(at_once, [list(itertools.chain(*pieces))], tail) == requests


@pytest.mark.parametrize("mode", Interleaving)
def test_text_positions_point_at_the_segments_own_text(mode):
    prompt = LmPrompt((7, 8), transcript=tuple(range(50, 57)), speech=tuple(range(20)))
    interleaver, text = make(prompt, mode), list(range(200, 212))
    ids = drive(interleaver, [[token] for token in text])[-1].prompt
    assert [ids[at] - VOCABULARY.text_offset for at in interleaver.text_positions] == text


def test_a_request_from_any_earlier_token_goes_on_as_the_first_one_did():
    interleaver, speech = make(heads=(3,)), []
    _, second, closing = drive(interleaver, [range(12)], speech=speech)
    again = interleaver.next_request(1, speech[:20], limit=4)
    assert again.prompt == (*second.prompt, *speech[15:20])
    assert (again.seed, again.first_draw, again.max_tokens) == (second.seed, 5, 4)
    assert again.history == tuple(speech[10:20])
    assert again.probe.positions == second.probe.positions != closing.probe.positions
