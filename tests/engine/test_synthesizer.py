"""The engine through the in-process API, on the PyTorch backend."""

import asyncio
import gc
import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from cosyvoice_vllm import (
    AudioChunk,
    EngineError,
    FinishReason,
    InvalidRequestError,
    Segment,
    SpeechTokens,
    Synthesizer,
    UnavailableError,
)
from cosyvoice_vllm.acoustic.model import AcousticModel
from cosyvoice_vllm.engine.renderer import Renderer
from cosyvoice_vllm.engine.request import handles
from cosyvoice_vllm.lm.torch_backend import TorchBackend
from tests.listening import SENTENCES
from tests.paths import DEMO
from tests.waiting import is_idle, wait_until

SHORT = "Thank you for calling."
SEGMENT = f"{SENTENCES[10]} "  # long enough to be one on its own


def tokens_of(synthesizer, text, **options):
    return synthesizer.synthesize(text, output="tokens", **options).tokens


def test_a_seed_repeats_the_tokens_and_each_segment_gets_its_own(synthesizer):
    text, bounds = SEGMENT * 2, {"max_tokens": 20}
    speech = synthesizer.synthesize(text, output="tokens", **bounds)
    first, second = speech.tokens
    assert first != second
    assert speech.data == b""
    assert tokens_of(synthesizer, text, seed=speech.finished.seed, **bounds) == speech.tokens
    assert tokens_of(synthesizer, text, seed=speech.finished.seed + 1, **bounds)[0] != second


def test_lengths_are_bounded_and_reported(synthesizer):
    speech = synthesizer.synthesize(SHORT, output="both", min_tokens=70, max_tokens=70)
    assert (speech.finished.reason, speech.finished.num_speech_tokens) == (FinishReason.LENGTH, 70)
    assert len(speech.samples) == speech.finished.num_samples == 70 * 960
    assert max(speech.tokens[0]) < 6561


def test_segments_carry_their_spans_of_text_and_audio(synthesizer):
    text = f"{SEGMENT}It costs $5."
    speech = synthesizer.synthesize(iter(text), streaming=True, sample_rate=16000, max_tokens=30)
    first, second = speech.segments
    assert (first.text, second.text) == (SENTENCES[10], "It costs five dollars.")
    assert [text[s.text_start : s.text_end] for s in speech.segments] == [
        first.text,
        "It costs $5.",
    ]
    assert (first.sample_start, first.sample_end) == (0, first.num_speech_tokens * 640)
    assert (second.sample_start, second.sample_end) == (first.sample_end, len(speech.samples))


def test_a_reader_who_stops_reading_stops_the_work(synthesizer, monkeypatch):
    monkeypatch.setattr(handles, "MAX_UNREAD_SECONDS", 0.1)
    requests, generate = [], TorchBackend.generate
    monkeypatch.setattr(TorchBackend, "generate", lambda b, r: requests.append(r) or generate(b, r))
    with synthesizer.stream(SEGMENT * 50, output="both", max_tokens=5, mode="speaker") as stream:
        next(stream)
        synthesizer.synthesize(SHORT)  # others go on meanwhile
        assert sum(request.max_tokens == 5 for request in requests) <= 2
        assert synthesizer.info().num_utterances == 1
        assert synthesizer.info().num_pages_in_use == synthesizer.info().num_lm_requests == 0
        segments = (event for event in stream if isinstance(event, Segment))
        assert [segment.index for segment in itertools.islice(segments, 5)] == [0, 1, 2, 3, 4]
    wait_until(lambda: is_idle(synthesizer))


def test_the_next_segment_is_generated_before_the_last_one_has_been_sent(synthesizer):
    events = list(synthesizer.stream(SEGMENT * 2, output="both", max_tokens=100, streaming=False))
    second_begins = next(
        i for i, e in enumerate(events) if isinstance(e, SpeechTokens) and e.segment
    )
    assert second_begins < next(i for i, e in enumerate(events) if isinstance(e, Segment))


@pytest.mark.parametrize("count", [1, 40], ids=["too few for a chunk", "enough"])
def test_yielding_to_a_first_chunk_ends_and_changes_no_token(synthesizer, monkeypatch, count):
    expected = tokens_of(synthesizer, SEGMENT, seed=2, max_tokens=50)
    monkeypatch.setattr(Renderer, "tokens_before_yielding", lambda *_: count)
    speech = synthesizer.stream(SEGMENT, seed=2, max_tokens=50, output="both").collect()
    assert speech.tokens == expected


def test_dropping_a_stream_frees_what_it_held(synthesizer):
    stream = synthesizer.stream(SENTENCES[10], min_tokens=900)
    assert isinstance(next(stream), AudioChunk)
    assert not is_idle(synthesizer)
    del stream
    gc.collect()
    wait_until(lambda: is_idle(synthesizer))


def test_an_error_of_the_callers_text_reaches_the_caller(synthesizer):
    def pieces():
        yield "Hello "
        raise KeyError("the LLM failed")

    with pytest.raises(KeyError, match="the LLM failed"):
        synthesizer.synthesize(pieces())
    wait_until(lambda: is_idle(synthesizer))


def test_asyncio_and_threads_get_what_a_lone_caller_gets(synthesizer):
    options = {"seed": 3, "interleaving": "sentence"}

    async def pieces():
        for word in SHORT.split(" "):
            yield f"{word} "

    async def speak():
        return await synthesizer.astream(pieces(), output="tokens", **options).collect()

    expected = tokens_of(synthesizer, SHORT, **options)
    assert asyncio.run(speak()).tokens == expected
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(lambda _: tokens_of(synthesizer, SHORT, **options), range(4))) == {
            expected
        }


@pytest.mark.parametrize("stage", ["render", "vocode"])
def test_a_failing_stage_ends_the_call_and_not_the_engine(synthesizer, monkeypatch, stage):
    with monkeypatch.context() as patch:
        patch.setattr(AcousticModel, stage, lambda *_: 1 / 0)
        with pytest.raises(EngineError, match="division by zero"):
            synthesizer.synthesize(SHORT, streaming=True)
    wait_until(lambda: is_idle(synthesizer))
    assert synthesizer.synthesize("Yes.").seconds > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"speed": 5}, "speed must be from 0.25 to 4"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"mode": "sing"}, "mode must be one of"),
        ({"pitch": 2}, "pitch is not an option"),
        ({"voice": 3}, "voice must be str"),
        ({"mode": "instruct"}, "needs an instruction"),
        ({"min_tokens": 9, "max_tokens": 8}, "min_tokens"),
        ({"instruction": "so " * 2000}, "instruction is longer than"),
        (
            {"reference_audio": (DEMO / "prompts/slt.wav").read_bytes(), "mode": "zero_shot"},
            "transcript",
        ),
    ],
)
def test_bad_options_name_their_cause(synthesizer, options, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        synthesizer.synthesize(SHORT, **options)


@pytest.mark.parametrize(("bias", "cause"), [(np.nan, "not finite"), (-50.0, "silent")])
def test_a_model_that_gives_nan_or_silence_does_not_start(tmp_path, bias, cause):
    folder = shutil.copytree(DEMO, tmp_path / "model")
    state = torch.load(folder / "hift.pt")
    state["conv_post.bias"][:9] = bias
    torch.save(state, folder / "hift.pt")
    with pytest.raises(EngineError, match=cause):
        Synthesizer(folder, backend="torch", device="cpu")


def test_a_folder_without_voices_speaks_and_closing_ends_everything(tmp_path):
    folder = shutil.copytree(DEMO, tmp_path / "model", ignore=shutil.ignore_patterns("spk2info.pt"))
    threads = set(threading.enumerate())
    with Synthesizer(folder, backend="torch", device="cpu") as synthesizer:
        assert [(voice.name, voice.source) for voice in synthesizer.voices()] == [
            (name, "package") for name in ("default", "british", "male")
        ]
        stream = synthesizer.stream(SHORT, min_tokens=900)
        assert isinstance(next(stream), AudioChunk)
    with pytest.raises(UnavailableError):
        list(stream)
    with pytest.raises(UnavailableError):
        synthesizer.synthesize(SHORT)
    wait_until(lambda: set(threading.enumerate()) <= threads)
