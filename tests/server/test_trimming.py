"""`trim_silence` on every transport. The voice awb begins with a third of a second of silence."""

import base64
import json

import grpc
import httpx
import numpy as np
import pytest
from websockets.sync.client import connect

from cosyvoice_vllm import AudioChunk, Finished, Segment
from cosyvoice_vllm.audio import from_pcm
from cosyvoice_vllm.audio.silence import frame_levels
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.tools.launch import launch_server
from tests.commands import run
from tests.paths import DEMO
from tests.server.grpc.test_legacy import SERVICE, encode
from tests.server.http.test_websocket import message, read_until
from tests.speech_checks import RATE, SENTENCE, TWO_SEGMENTS, decode_file

VOICE = {"voice": "awb", "seed": 3}


def onset(samples):
    """Seconds until the level first passes that of the voice's background by 10 dB."""
    return 0.01 * (1 + np.flatnonzero(frame_levels(samples, RATE)[1:] > -54)[0])


@pytest.fixture
def client(torch_server):
    with Client(torch_server.address, timeout=300) as client:
        yield client


@pytest.mark.parametrize("options", [{}, {"streaming": False}, {"speed": 0.5}], ids=str)
def test_only_the_silence_before_the_first_segment_goes(client, options):
    whole = client.stream(TWO_SEGMENTS, **VOICE, **options).collect()
    events = list(client.stream(TWO_SEGMENTS, trim_silence=True, **VOICE, **options))
    chunks = [event for event in events if isinstance(event, AudioChunk)]
    samples = from_pcm(b"".join(chunk.data for chunk in chunks), "pcm_s16")
    dropped = len(whole.samples) - len(samples)
    assert onset(whole.samples) > 0.2
    assert 0.02 <= onset(samples) <= 0.06
    assert np.std(samples - whole.samples[dropped:]) < 0.02 * np.std(samples)

    spans = [(e.sample_start, e.sample_end) for e in events if isinstance(e, Segment)]
    border = whole.segments[0].sample_end - dropped
    assert spans == [(0, border), (border, len(samples))]
    assert isinstance(events[-1], Finished)
    assert chunks[-1].sample_end == events[-1].num_samples == len(samples)


def test_the_first_chunk_is_never_the_scrap_that_trimming_leaves(client):
    for voice in ("slt", "rms", "awb"):
        with client.stream(SENTENCE, voice=voice, seed=1, trim_silence=True) as stream:
            assert next(stream).sample_end >= 0.24 * RATE


@pytest.mark.parametrize("kind", ["pcm", "wav", "flac", "opus", "mp3", "aac"])
def test_openais_route_in_each_format(torch_server, kind):
    body = {"input": SENTENCE, "response_format": kind, "trim_silence": True, **VOICE}
    url = f"http://{torch_server.http_address}/v1/audio/speech"
    data = httpx.post(url, json=body, timeout=300).raise_for_status().content
    assert onset(from_pcm(data, "pcm_s16") if kind == "pcm" else decode_file(data)) <= 0.06


def test_the_websocket(torch_server):
    with connect(f"ws://{torch_server.http_address}/v1/audio/conversation", proxy=None) as socket:
        socket.send(message("open", options={"trim_silence": True, **VOICE}))
        socket.send(message("text", text=SENTENCE))
        socket.send(message("end"))
        events = read_until(socket, "finished", "failed")
    data = b"".join(base64.b64decode(event["data"]) for event in events if "data" in event)
    assert onset(from_pcm(data, "pcm_s16")) <= 0.06
    assert events[-1]["num_samples"] == len(data) // 2


def test_the_commands(torch_server, tmp_path):
    flags = "--server", torch_server.address, "--voice", "awb", "--seed", 3, "--trim-silence"
    run("say", SENTENCE, "-o", tmp_path / "say.wav", *flags, check=True)
    (rows := tmp_path / "rows.jsonl").write_text(json.dumps({"id": "row", "text": SENTENCE}))
    run("batch", rows, "--out-dir", tmp_path, *flags, check=True)
    for name in ("say.wav", "row.wav"):
        assert onset(decode_file((tmp_path / name).read_bytes())) <= 0.06


def test_the_servers_flag_is_the_default_for_callers_who_cannot_ask():
    flags = ["--model-dir", str(DEMO), "--backend", "torch", "--device", "cpu", "--trim-silence"]
    with launch_server(flags) as server, Client(server.address, timeout=300) as client:
        assert onset(client.synthesize(SENTENCE, **VOICE).samples) <= 0.06
        assert onset(client.synthesize(SENTENCE, trim_silence=False, **VOICE).samples) > 0.2

        url, form = f"http://{server.http_address}/inference_sft", {"spk_id": "awb"}
        reply = httpx.post(url, data={**form, "tts_text": SENTENCE}, timeout=300)
        assert onset(from_pcm(reply.content, "pcm_s16")) <= 0.06
        with grpc.insecure_channel(server.address) as channel:
            request = encode({1: encode({1: "awb", 2: SENTENCE})})
            first = next(channel.unary_stream(f"{SERVICE}/Inference")(request))
        audio = first[1 + next(i for i, byte in enumerate(first[1:], 1) if byte < 128) :]
        assert onset(from_pcm(audio, "pcm_s16")) <= 0.06
