"""Past each stated size, the refusal names the limit."""

import io
import socket
from http.client import HTTPConnection

import numpy as np
import pytest
import soundfile
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

import cosyvoice_vllm as cv
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.engine.request.queues import MAX_PENDING_CHARACTERS
from cosyvoice_vllm.proto.records import MAX_MESSAGE_BYTES
from cosyvoice_vllm.server.grpc.service import MAX_DECODE_TOKENS
from cosyvoice_vllm.voices import VoiceStore, store
from tests.voices.writer import entry

JSON = {"Content-Type": "application/json"}


@pytest.fixture
def client(keyless):
    with Client(keyless.address) as client:
        yield client


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("/v1/audio/speech", "application/json"),
        ("/v1/audio/voices", "multipart/form-data; boundary=x"),
    ],
)
def test_a_long_body_is_refused_before_it_is_sent(keyless, path, kind):
    connection = HTTPConnection(keyless.http_address)
    headers = {"Content-Type": kind, "Content-Length": MAX_MESSAGE_BYTES + 1}
    connection.request("POST", path, headers=headers)
    reply = connection.getresponse()
    assert (reply.status, b"64 MiB" in reply.read()) == (413, True)
    connection.close()


def test_a_chunked_body_is_counted(keyless):
    chunks = (b" " * 2**20 for _ in range(65))
    reply = keyless.http.post("/v1/audio/speech", content=chunks, headers=JSON)
    assert (reply.status_code, "64 MiB" in reply.json()["error"]["message"]) == (413, True)


def test_endless_headers_are_not_collected(keyless):
    with socket.create_connection(("127.0.0.1", keyless.http.base_url.port), 60) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nCookie: " + b"a" * 70_000)
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_a_form_field(keyless):
    reply = keyless.http.post(
        "/inference_sft", data={"spk_id": "slt", "tts_text": "a" * (2**20 + 1)}
    )
    assert (reply.status_code, "1024KB" in reply.text) == (400, True)


def test_a_grpc_message(client):
    with pytest.raises(cv.CosyVoiceError, match=str(MAX_MESSAGE_BYTES)):
        client.add_voice("large", bytes(MAX_MESSAGE_BYTES))


def test_a_websocket_message(keyless):
    with connect(keyless.socket_url) as websocket:
        # Only the header of a text frame, which states its length.
        websocket.socket.sendall(b"\x81\xff" + (MAX_MESSAGE_BYTES + 1).to_bytes(8) + bytes(4))
        with pytest.raises(ConnectionClosedError, match=f"1009.*{MAX_MESSAGE_BYTES}"):
            websocket.recv()


def test_text(keyless, client):
    text = "a" * (MAX_PENDING_CHARACTERS + 1)
    with pytest.raises(cv.InvalidRequestError, match="4,000,000 characters"):
        client.synthesize(text)
    reply = keyless.http.post("/v1/audio/speech", json={"input": text})
    assert (reply.status_code, "4,000,000 characters" in reply.text) == (400, True)


def test_a_small_file_that_decodes_to_much(client):
    file = io.BytesIO()
    soundfile.write(file, np.full(8000 * 600, 1000, np.int16), 8000, format="FLAC")
    assert len(file.getvalue()) < 100_000
    with pytest.raises(cv.InvalidRequestError, match="limit of 30 s"):
        client.synthesize("Yes.", reference_audio=file.getvalue())


def test_tokens_to_decode(client):
    with pytest.raises(cv.InvalidRequestError, match="250,000 tokens"):
        client.decode([[0] * 1000] * (MAX_DECODE_TOKENS // 1000 + 1))


def test_stored_voices(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_STORED_VOICES", 2)
    voices = VoiceStore(tmp_path)
    voices.write([entry("a", 1)])
    with pytest.raises(cv.InvalidRequestError, match="the limit is 2"):
        voices.write([entry("b", 1), entry("c", 1)])
    voices.write([entry("b", 1)])
    voices.write([entry("b", 2)], replace=True)
    assert [info.name for info in voices.list()] == ["a", "b"]
