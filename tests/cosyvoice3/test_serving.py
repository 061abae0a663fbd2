"""The tiny CosyVoice3 through every transport and tool. It makes noise, so samples are compared."""

import base64
import json
import math

import grpc
import httpx
import numpy as np
import pytest
from websockets.sync.client import connect

from cosyvoice_vllm import AudioChunk, FinishReason, Speech
from cosyvoice_vllm.acoustic.blocks import Run
from cosyvoice_vllm.audio import from_pcm
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.engine.loading import load_voices
from tests.acoustic.test_model import decode, start
from tests.batch.folders import batch, entries, pcm
from tests.commands import run
from tests.server.grpc.test_legacy import Stub, joined
from tests.server.http.test_websocket import LAST, message, read_until
from tests.speech_checks import CLIP_PATH, TRANSCRIPT
from tests.tiny import tiny_cosyvoice3

TEXT = "So they know what you think."
OPENING = "You are a helpful assistant.<|endofprompt|>"
FIXED = {"seed": 1, "min_tokens": 60, "max_tokens": 60}
FRAME = 960  # the samples of one token
CLIP = CLIP_PATH.read_bytes()


@pytest.fixture(scope="module")
def expected(on_torch):
    """Streamed, in this process."""
    speech = on_torch.stream(TEXT, output="both", **FIXED).collect()
    assert speech.finished.num_samples == 60 * FRAME
    assert speech.samples.std() > 0.01
    return speech


@pytest.fixture(scope="module")
def http(tiny_server):
    with httpx.Client(base_url=f"http://{tiny_server.http_address}", timeout=300) as http:
        yield http


def assert_same(samples, expected):
    """Rounding in the mel builds up in the phase, so the gate is on the rms error."""
    assert samples.shape == expected.shape
    assert np.std(samples - expected) < 0.01 * np.std(expected)


def assert_is_audio(samples):
    assert len(samples) > 0 == len(samples) % FRAME
    assert samples.std() > 0.01


def test_grpc_on_vllm_streams_what_the_torch_backend_does(on_vllm, expected):
    events = list(on_vllm.stream(TEXT, output="both", **FIXED))
    speech = Speech.from_events(events)
    assert on_vllm.info().backend == "vllm"
    assert sum(isinstance(event, AudioChunk) for event in events) > 1
    assert speech.tokens == expected.tokens
    assert_same(speech.samples, expected.samples)


def test_streamed_audio_equals_the_one_shot_audio_of_its_tokens(expected):
    folder = open_folder(tiny_cosyvoice3())
    model, voice, (tokens,) = start(folder), load_voices(folder, None).get(None), expected.tokens
    run = Run(voice, tokens, math.ceil((len(voice.tokens) + len(tokens)) / 25))
    (mel,) = model.render([run]).mels
    assert_same(expected.samples, decode(model, [mel[len(voice.mel) :]])[0])


@pytest.mark.parametrize(
    "options",
    [
        {"reference_audio": CLIP, "reference_text": TRANSCRIPT},
        {"mode": "cross_lingual"},
        {"mode": "speaker"},
        {"instruction": "Be calm."},
        {"interleaving": "interleave"},
        {"interleaving": "interleave", "instruction": "Be calm."},
    ],
    ids=lambda options: ",".join(options),
)
def test_the_backends_agree_in_each_mode_and_layout(on_vllm, on_torch, expected, options):
    options = {"interleaving": "sentence", **options}  # `auto` depends on when the text arrives
    ours, reference = (
        tts.synthesize(iter(TEXT), output="tokens", **FIXED, **options).tokens
        for tts in (on_vllm, on_torch)
    )
    assert ours == reference != expected.tokens


def test_the_minimum_length_is_real(tts):
    def length(least):
        speech = tts.synthesize(TEXT, output="tokens", seed=2, min_tokens=least, max_tokens=1000)
        assert speech.finished.reason == FinishReason.STOP
        return speech.finished.num_speech_tokens

    free = length(0)
    assert length(free + 1) > free


def test_word_times_cover_the_text_and_leave_out_a_system_prompt(tts, expected):
    text = OPENING + TEXT
    speech = tts.stream(text, word_times=True, output="both", **FIXED).collect()
    assert speech.tokens == expected.tokens
    assert [text[word.text_start : word.text_end] for word in speech.words] == TEXT.split()
    edges = [edge for word in speech.words for edge in (word.sample_start, word.sample_end)]
    assert edges == sorted(edges)
    assert edges[0] < edges[-1] <= speech.finished.num_samples


def test_voice_conversion(on_vllm):
    assert_is_audio(on_vllm.convert(CLIP).samples)


def test_the_websocket(tiny_server, expected):
    with connect(f"ws://{tiny_server.http_address}/v1/audio/conversation", proxy=None) as socket:
        options = {"word_times": True, "interleaving": "sentence", **FIXED}
        socket.send(message("open", options=options))
        socket.send(message("text", text=TEXT))
        socket.send(message("end"))
        events = read_until(socket, *LAST)
    data = b"".join(base64.b64decode(event["data"]) for event in events if event["type"] == "audio")
    assert_same(from_pcm(data, "pcm_s16"), expected.samples)
    assert [word["text"] for event in events for word in event.get("words", ())] == TEXT.split()


def test_openais_route(http):
    request = {"input": TEXT, "voice": "alloy", "response_format": "pcm", "seed": 1}
    request |= {"stream_format": "sse", "word_times": True}
    lines = http.post("/v1/audio/speech", json=request).raise_for_status().text.splitlines()
    events = [json.loads(line[5:]) for line in lines if line.startswith("data: {")]
    data = b"".join(base64.b64decode(event.get("audio", "")) for event in events)
    assert_is_audio(from_pcm(data, "pcm_s16"))
    assert len(data) == 2 * FRAME * events[-1]["usage"]["output_tokens"]
    assert [word["text"] for event in events for word in event.get("words", ())] == TEXT.split()


def test_upstreams_http_route_and_both_grpc_dialects(http, tiny_server):
    form = {"tts_text": TEXT, "prompt_text": OPENING + TRANSCRIPT}
    reply = http.post("/inference_zero_shot", data=form, files={"prompt_wav": CLIP})
    assert_is_audio(from_pcm(reply.raise_for_status().content, "pcm_s16"))
    with grpc.insecure_channel(tiny_server.address) as channel:
        inference = Stub(channel).inference
        assert_is_audio(joined(inference({1: {1: "default", 2: TEXT}}), "pcm_s16"))
        assert_is_audio(joined(inference({1: TEXT, 10: {1: "default"}}), "pcm_f32"))


def test_a_batch_with_subtitles(tiny_server, tmp_path):
    (tmp_path / "a.txt").write_text(f"{TEXT}\nI [R][EH1][D] it.\n")
    out, subtitles = tmp_path / "out", tmp_path / "all.srt"
    result = batch(
        *(tmp_path / "a.txt", "--out-dir", out, "--server", tiny_server.address),
        *("--min-tokens", "30", "--max-tokens", "30", "--seed", "1"),
        *("--join", tmp_path / "all.wav", "--srt", subtitles),
    )
    assert result.returncode == 0, result.stderr
    assert [len(pcm(out / entry["audio"])) for entry in entries(out)] == [2 * 30 * FRAME] * 2
    assert TEXT in subtitles.read_text("utf-8")


def test_the_benchmark(tiny_server, tmp_path):
    flags = ["--streams", 1, "--decode", "--seconds", 1, "--json", tmp_path / "a.json"]
    result = run("bench", "--server", tiny_server.address, *flags)
    assert result.returncode == 0, result.stderr
    streams, _ = json.loads((tmp_path / "a.json").read_text())["results"]
    assert streams["text_tokens"] == 25
    assert streams["speech_tokens"] == pytest.approx(200, abs=2)
