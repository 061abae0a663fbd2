"""Starting, stopping, hang-ups and failures, on a server in this process."""

import json
import socket
from contextlib import ExitStack

import httpx
import openai
import pytest

from cosyvoice_vllm import ConfigurationError, EngineError
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.server.server import Server
from tests.speech_checks import SENTENCE, SHORT
from tests.waiting import is_idle, wait_until

HOST = "127.0.0.1"
ENDLESS = f"{SENTENCE} " * 2000


class WatchedEngine:
    """The real engine. It keeps the utterances, so that a test can fail or inspect one."""

    def __init__(self, engine):
        self._engine, self.utterances, self.failure = engine, [], None

    def __getattr__(self, name):
        return getattr(self._engine, name)

    def speak(self, *arguments, **flags):
        self.utterances.append(utterance := self._engine.speak(*arguments, **flags))
        if self.failure:
            utterance.cancel(self.failure)
        return utterance


@pytest.fixture
def engine(synthesizer):
    return WatchedEngine(synthesizer._engine)


@pytest.fixture
def loading():
    server = Server(HOST, 0, 0)
    yield server
    server.stop()


@pytest.fixture
def url(loading, engine):
    loading.serve(engine)
    return f"http://{loading.http_address}/v1/audio/speech"


@pytest.fixture
def taken_port():
    with socket.create_server((HOST, 0)) as listener:
        yield listener.getsockname()[1]


def test_health_is_503_until_the_model_has_loaded(loading, engine):
    url = f"http://{loading.http_address}/health"
    assert httpx.get(url).status_code == 503
    loading.serve(engine)
    assert httpx.get(url).status_code == 200


def test_a_taken_port_that_was_asked_for_is_an_error(taken_port):
    with pytest.raises(ConfigurationError, match=f"Cannot listen on {HOST}:{taken_port}"):
        Server(HOST, 0, taken_port)


def test_a_taken_default_port_leaves_grpc_serving(taken_port, engine, caplog):
    with ExitStack() as stack:
        server = Server(HOST, 0, taken_port, needs_http=False)
        stack.callback(server.stop)
        server.serve(engine)
        assert stack.enter_context(Client(server.address)).info().backend == "torch"
    assert server.http_address is None
    assert "Serving gRPC alone" in caplog.text


def test_a_hang_up_before_the_headers_cancels_the_utterance(loading, url, engine, synthesizer):
    body = json.dumps({"input": ENDLESS, "stream": False})
    head = f"Host: {HOST}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    with socket.create_connection((HOST, httpx.URL(url).port)) as connection:
        connection.sendall(f"POST /v1/audio/speech HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        wait_until(lambda: engine.utterances)
    wait_until(lambda: is_idle(synthesizer))
    assert engine.utterances[0].mailbox.is_ended


def test_a_hang_up_during_the_audio_cancels_the_utterance(url, engine, synthesizer):
    with httpx.stream("POST", url, json={"input": ENDLESS}, timeout=300) as reply:
        chunks = reply.iter_bytes()
        assert next(chunks)
        assert not is_idle(synthesizer)
        chunks.close()
    wait_until(lambda: is_idle(synthesizer))


def test_a_failure_before_the_audio_is_a_server_error(url, engine):
    engine.failure = EngineError("The flow failed.")
    base_url = url.removesuffix("/audio/speech")
    with (
        openai.OpenAI(base_url=base_url, api_key="none", max_retries=0) as sdk,
        pytest.raises(openai.InternalServerError, match="The flow failed"),
    ):
        sdk.audio.speech.create(model="tts-1", voice="ash", input=SHORT)


@pytest.mark.parametrize("stream_format", ["audio", "sse"])
def test_a_failure_during_the_audio_does_not_look_like_its_end(url, engine, stream_format):
    body, received = {"input": ENDLESS, "stream_format": stream_format}, []
    with httpx.stream("POST", url, json=body, timeout=300) as reply:
        engine.utterances[0].cancel(EngineError("The flow failed."))
        with pytest.raises(httpx.RemoteProtocolError):
            received.extend(reply.iter_bytes())
    if stream_format == "sse":
        last = json.loads(b"".join(received).split(b"data: ")[-1])
        assert (last["type"], last["error"]["message"]) == (
            "speech.audio.error",
            "The flow failed.",
        )


def test_stopping_cuts_off_a_reply_that_outlasts_the_grace(engine, synthesizer):
    server = Server(HOST, 0, 0)
    server.serve(engine)
    url = f"http://{server.http_address}/v1/audio/speech"
    with httpx.stream("POST", url, json={"input": ENDLESS}, timeout=300) as reply:
        server.stop()
        with pytest.raises(httpx.TransportError):
            reply.read()
    wait_until(lambda: is_idle(synthesizer))
