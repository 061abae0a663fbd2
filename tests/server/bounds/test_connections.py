"""Too many connections, and callers who stop reading, ping or hang up."""

import asyncio
import json
import resource
import socket
import time
from contextlib import ExitStack, nullcontext, suppress
from types import SimpleNamespace

import grpc
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from cosyvoice_vllm.core.events import AudioChunk
from cosyvoice_vllm.proto import tts_pb2, tts_pb2_grpc
from cosyvoice_vllm.server import listening
from cosyvoice_vllm.server.http.streaming import SentAudio
from cosyvoice_vllm.server.listening import Tls
from tests.server.access.conftest import pem, trust  # noqa: F401
from tests.server.bounds.wire import OPEN, UPGRADE, frame
from tests.waiting import wait_until

MOST = 32
BODY = json.dumps({"input": "Yes.", "response_format": "pcm"}).encode()
POST = (
    b"POST /v1/audio/speech HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n%s" % (len(BODY), BODY)
)


class Endless:
    """Stands for an engine whose audio comes as fast as it is read."""

    failure = not_ready = None
    voices = SimpleNamespace(seen_by=lambda caller: ())

    def __init__(self, seconds=0.0):
        self._seconds = seconds
        self._utterances = []

    @property
    def num_open(self):
        return sum(utterance.is_open for utterance in self._utterances)

    def speak(self, *arguments, **flags):
        self._utterances.append(EndlessUtterance(self._seconds))
        return self._utterances[-1]


class EndlessUtterance:
    id, is_open, _error = "endless", True, None

    def __init__(self, seconds):
        self.mailbox = SimpleNamespace(seconds_read=seconds)

    def cancel(self, error=None):
        self.is_open = False
        self._error = error

    async def __aiter__(self):
        while self._error is None:
            yield AudioChunk(data=bytes(1 << 16), encoding="pcm_s16", sample_rate=1, sample_end=0)
            await asyncio.sleep(0)
        raise self._error


@pytest.fixture
def few_files(monkeypatch):
    monkeypatch.setattr(listening, "_MAX_CONNECTIONS", MOST)


def sockets_of(server):
    return [peer for peer in server._ports[1]._acceptor._peers if peer.is_open]


def test_the_ports_share_what_the_file_limit_leaves(monkeypatch):
    limits = [1024, 4096]
    monkeypatch.setattr(resource, "getrlimit", lambda _: tuple(limits))
    monkeypatch.setattr(resource, "setrlimit", lambda _, new: limits.__setitem__(slice(2), new))
    assert listening.connections_per_port() == 384
    listening.raise_file_limit()
    assert (limits, listening.connections_per_port()) == ([4096, 4096], 1920)


@pytest.mark.parametrize("has_tls", [False, True])
def test_idle_connections_give_way(start, few_files, dial, caplog, has_tls, pem, trust):  # noqa: F811
    server = start(tls=Tls(pem.cert, pem.key) if has_tls else None)
    idle = [dial(server.http_address) for _ in range(3 * MOST)]
    probe = dial(server.http_address)
    with trust.wrap_socket(probe, server_hostname="127.0.0.1") if has_tls else probe as probe:
        probe.sendall(b"GET /health/live HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        assert probe.recv(12) == b"HTTP/1.1 200"
        assert len(sockets_of(server)) == MOST
    assert idle[0].recv(1) == b""
    assert not caplog.records


def test_busy_connections_leave_room_for_the_probes(start, few_files):
    server = start()
    with ExitStack() as stack:
        with pytest.raises(InvalidStatus, match="429"):
            for _ in range(MOST):
                stack.enter_context(connect(server.socket_url, proxy=None))
        assert server.http.get("/v1/models").json()["error"]["code"] == "overloaded"
        assert server.http.get("/health/live").is_success and server.http.get("/health").is_success
    wait_until(lambda: server.http.get("/v1/models").is_success)


def test_grpc_takes_no_more_than_its_share(start, few_files, dial):
    server = start()
    idle = [dial(server.address) for _ in range(2 * MOST)]
    assert sum(bool(connection.recv(1)) for connection in idle) <= MOST  # these were greeted


@pytest.mark.parametrize("kind", ["http", "https", "websocket"])
def test_a_caller_who_stops_reading_loses_its_socket(start, dial, caplog, kind, pem, trust):  # noqa: F811
    tls = Tls(pem.cert, pem.key) if kind == "https" else None
    server = start(endless := Endless(), tls, idle_timeout=0.2)
    connection = dial(server.http_address)
    with trust.wrap_socket(connection, server_hostname="127.0.0.1") if tls else connection as line:
        line.sendall(UPGRADE if kind == "websocket" else POST)
        assert line.recv(12) in (b"HTTP/1.1 101", b"HTTP/1.1 200")
        if kind == "websocket":
            line.sendall(frame(OPEN))
        wait_until(lambda: not sockets_of(server) and not endless.num_open)
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize("reads", [False, True])
def test_a_backlog_that_grows_is_no_sign_that_the_caller_reads(start, reads):
    server = start(Endless(), idle_timeout=2)
    host, port = server.http_address.split(":")
    was_reset = nullcontext() if reads else pytest.raises(ConnectionError)
    with socket.socket() as line, was_reset:
        line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        line.connect((host, int(port)))
        line.sendall(UPGRADE)
        assert line.recv(12) == b"HTTP/1.1 101"
        for _ in range(80 if reads else 600):
            line.sendall(frame(bytes(125), 0x89) * 40)  # each ping is answered
            if reads:
                line.recv(2048)
            time.sleep(0.05)
        assert sockets_of(server)


def test_a_listener_gets_the_time_to_play_what_it_took(start, dial):
    server = start(Endless(seconds=1e6), idle_timeout=0.2)
    dial(server.http_address).sendall(POST)
    time.sleep(1.5)
    assert len(sockets_of(server)) == 1
    sent = SentAudio(seconds=40, num_bytes=400)
    sent.play(5, 40)
    assert sent.plays_until(num_unsent=300) == 15


def test_a_grpc_client_may_ping_a_quiet_stream(start):
    options = [("grpc.keepalive_time_ms", 100), ("grpc.http2.max_pings_without_data", 0)]

    def requests():
        yield tts_pb2.SynthesizeRequest(conversation={})
        time.sleep(4.5)  # gRPC's default ends the call at the third ping, a second apart at least
        yield tts_pb2.SynthesizeRequest(options={})

    with grpc.insecure_channel(start().address, options) as channel:
        (reply,) = tts_pb2_grpc.TextToSpeechStub(channel).Synthesize(requests())
    assert reply.HasField("finished")


def test_a_grpc_reader_who_hangs_up_leaves_no_traceback(start, caplog):
    server = start(endless := Endless())
    for _ in range(20):
        with grpc.insecure_channel(server.address) as channel:
            replies = channel.unary_stream("/cosyvoice.CosyVoice/Inference")(b"\x0a\x00")
            next(replies)
            time.sleep(0.02)
    wait_until(lambda: not endless.num_open)
    assert not caplog.records


def test_a_hand_over_moves_clients_and_lets_open_calls_go_on(start, dial):
    old = start(Endless())
    idle = dial(old.http_address)
    idle.sendall(b"GET /health/live HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
    replies = idle.makefile("rb")
    assert replies.read(12) == b"HTTP/1.1 200"
    with grpc.insecure_channel(old.address, [("grpc.max_reconnect_backoff_ms", 100)]) as channel:
        speak = channel.unary_stream("/cosyvoice.CosyVoice/Inference")
        open_call = speak(b"\x0a\x00")
        next(open_call)
        old.hand_over()
        assert replies.read().endswith(b"}")  # and then the connection's end

        def take_the_port():
            with suppress(listening.CannotListenError):
                return start(successor, port=int(old.address.split(":")[1]))

        successor = Endless()
        wait_until(take_the_port)
        new_call = speak(b"\x0a\x00", wait_for_ready=True)
        assert next(new_call) and successor.num_open == 1
        assert all(next(open_call) for _ in range(500))  # more than any buffer holds
