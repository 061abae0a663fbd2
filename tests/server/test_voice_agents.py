"""Word times, `flush_after`, breaks, `volume` and silent turns, as each transport carries them."""

import base64
import json
from dataclasses import asdict

import httpx
import numpy as np
import pytest
from websockets.sync.client import connect

from cosyvoice_vllm import Finished, NothingToSpeakError, Segment
from cosyvoice_vllm.audio import from_pcm
from cosyvoice_vllm.client import Client
from tests.client.test_conversation import read_until as read_events_until
from tests.server.http.test_websocket import LAST, message, read_until, spoken

TEXT = "Hi 😀 it costs $12.50."
OPTIONS = {"voice": "awb", "seed": 1, "sample_rate": 16000, "trim_silence": True}
WAITING = "Sure, let me check. "


@pytest.fixture(scope="module")
def client(torch_server):
    with Client(torch_server.address, timeout=120) as client:
        yield client


@pytest.fixture(scope="module")
def plain(client):
    return client.stream(TEXT, **OPTIONS).collect()


@pytest.fixture
def conversation(client):
    with client.conversation() as conversation:
        yield conversation


@pytest.fixture
def socket(torch_server):
    with connect(f"ws://{torch_server.http_address}/v1/audio/conversation", proxy=None) as socket:
        yield socket


def over_grpc(request, text, options):
    speech = request.getfixturevalue("client").stream(text, **options).collect()
    return speech.data, [asdict(word) for word in speech.words]


def over_the_websocket(request, text, options):
    socket = request.getfixturevalue("socket")
    return gather(spoken(socket, text, interleaving="sentence", **options), "data")


def over_sse(request, text, options):
    url = f"http://{request.getfixturevalue('torch_server').http_address}/v1/audio/speech"
    body = {"input": text, "response_format": "pcm", "stream_format": "sse", **options}
    lines = httpx.post(url, json=body, timeout=120).raise_for_status().text.split("\n\n")[:-1]
    return gather([json.loads(line.removeprefix("data: ")) for line in lines], "audio")


def gather(events, key):
    """The audio and the words. No word may come after the audio in which it ends."""
    data, words = b"", []
    for event in events:
        data += base64.b64decode(event.get(key, ""))
        words += event.get("words", [])
        assert all(word["sample_end"] >= len(data) // 2 for word in event.get("words", []))
    return data, words


@pytest.mark.parametrize("speak", [over_grpc, over_the_websocket, over_sse])
def test_word_times_and_volume(request, plain, speak):
    options = {**OPTIONS, "word_times": True, "volume": 0.5, "flush_after": 1}
    data, words = speak(request, TEXT, options)
    np.testing.assert_allclose(from_pcm(data, "pcm_s16"), plain.samples / 2, atol=2e-3)
    assert [word["text"] for word in words] == ["Hi", "it", "costs", "$12.50."]
    assert all(TEXT[word["text_start"] : word["text_end"]] == word["text"] for word in words)
    borders = [word[edge] for word in words for edge in ("sample_start", "sample_end")]
    assert borders == sorted(borders) and borders[-1] <= len(plain.samples)
    assert words[-1]["sample_end"] - words[-1]["sample_start"] > len(plain.samples) / 4
    assert not any(word["is_estimate"] for word in words)


@pytest.mark.parametrize("speak", [over_grpc, over_the_websocket, over_sse])
def test_a_break(request, speak):
    data, words = speak(request, 'Yes. <break time="2s"/> No.', {**OPTIONS, "word_times": True})
    assert [word["text"] for word in words] == ["Yes.", "No."]
    (loud,) = np.nonzero(abs(from_pcm(data, "pcm_s16")) > 0.01)
    assert np.diff(loud).max() / OPTIONS["sample_rate"] == pytest.approx(2, abs=0.15)


def test_text_that_has_stopped_is_spoken_over_grpc(conversation):
    reply = conversation.open(flush_after=0.1, word_times=True, seed=1)
    reply.append(WAITING)
    segment = read_events_until(conversation, Segment)[-1]
    assert reply.heard(segment.sample_end).text.strip() == WAITING.strip()
    assert reply.heard(segment.sample_end * 2 // 3).text in ("Sure,", "Sure, let", "Sure, let me")


def test_text_that_has_stopped_is_spoken_over_the_websocket(socket):
    socket.send(message("open", options={"flush_after": 0.1, "output": "tokens", "max_tokens": 2}))
    socket.send(message("text", text=WAITING))
    assert read_until(socket, "segment", *LAST)[-1]["text"] == WAITING.strip()


@pytest.mark.parametrize("text", ["", ".", "😀"], ids=ascii)
def test_nothing_to_speak_is_an_error_only_outside_a_conversation(client, conversation, text):
    with pytest.raises(NothingToSpeakError):
        client.synthesize(text)
    with pytest.raises(NothingToSpeakError):
        client.synthesize(iter([text]))
    reply = conversation.open()
    reply.append(text)
    reply.end()
    (last,) = read_events_until(conversation, Finished)
    assert last.num_samples == 0
