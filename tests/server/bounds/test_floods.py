"""Callers who never pause, or who send a request in very many pieces or in bad ones."""

import asyncio
from contextlib import suppress
from itertools import pairwise
from types import SimpleNamespace

import pytest
from websockets.sync.client import connect

from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.server import rate_limits
from cosyvoice_vllm.server.conversation import Command, converse
from cosyvoice_vllm.server.http.connection import MAX_HEAD_BYTES
from tests.server.bounds.wire import OPEN, UPGRADE, frame
from tests.server.stand_ins import session_with

CHUNKED = (
    b"%s /v1/audio/speech HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    b"Transfer-Encoding: chunked\r\n\r\n"
)


@pytest.fixture
def few_pieces(monkeypatch):
    monkeypatch.setattr(rate_limits, "_FRAME_BURST", 100)
    monkeypatch.setattr(rate_limits, "_FRAMES_PER_SECOND", 0)


def rest_of(line):
    """What comes until the server closes the connection."""
    data = b""
    with suppress(ConnectionResetError):
        while more := line.recv(1 << 16):
            data += more
    return data


@pytest.mark.parametrize(
    ("method", "body", "cause"),
    [
        (b"POST", b"1\r\n \r\n" * 101, b"More than 100 chunks"),
        (b"HEAD", b"1\r\n \r\n" * 101, b"More than 100 chunks"),
        (b"POST", b"no length\r\n", b"not valid HTTP"),
    ],
    ids=["small", "head", "malformed"],
)
def test_bad_chunks_end_their_connection(start, dial, few_pieces, caplog, method, body, cause):
    address = start().http_address
    (line := dial(address)).sendall(CHUNKED % method + body)
    reply = rest_of(line)
    assert reply.startswith(b"HTTP/1.1 400") and cause in reply and b"onnection: close" in reply
    (line := dial(address)).sendall(CHUNKED % b"PUT")  # it is answered before its body
    assert line.recv(12) == b"HTTP/1.1 405"
    line.sendall(body)
    assert b"HTTP/1.1" not in rest_of(line)
    assert not [record for record in caplog.records if record.exc_info]


def test_large_chunks_and_messages_in_two_fragments_are_not_counted(start, few_pieces):
    server = start()
    body = iter([b'{"input": "."', *[b" " * 1024] * 200, b"}"])
    headers = {"Content-Type": "application/json"}
    assert server.http.post("/v1/audio/speech", content=body, headers=headers).is_success
    with connect(server.socket_url, proxy=None) as socket:
        socket.send([OPEN.decode(), *[" " * 1024] * 200])
        for _ in range(200):
            socket.send(['{"type": "text", "utterance_id": "a", "text": ""}'])  # and an empty end
        socket.send(OPEN.decode().replace("open", "end"))
        assert '"finished"' in socket.recv(60)


@pytest.mark.parametrize("kind", [0x00, 0x89, 0x8A], ids=["fragments", "pings", "pongs"])
def test_too_many_small_frames_close_a_websocket(start, dial, few_pieces, caplog, kind):
    (line := dial(start().http_address)).sendall(UPGRADE)
    assert line.recv(12) == b"HTTP/1.1 101"
    line.sendall(frame(b"{", 0x01) + frame(b" ", kind) * 101)
    assert (1008).to_bytes(2) + b"More than 100 fragments and pings" in rest_of(line)
    assert not [record for record in caplog.records if record.exc_info]


def test_text_that_is_not_utf_8_closes_a_websocket(start, dial, caplog):
    (line := dial(start().http_address)).sendall(UPGRADE)
    assert line.recv(12) == b"HTTP/1.1 101"
    line.sendall(frame("café".encode("cp1252")))
    assert (1007).to_bytes(2) + b"a text frame must be UTF-8" in rest_of(line)
    assert not caplog.records


def test_messages_after_the_close_are_counted(start, dial, few_pieces):
    server = start()
    (line := dial(server.http_address)).sendall(UPGRADE)
    assert line.recv(12) == b"HTTP/1.1 101"
    (connection,) = server._ports[1]._server.server_state.connections
    connection.close_timeout = 3600
    line.sendall(frame(b"no JSON"))
    while (1008).to_bytes(2) not in (data := line.recv(1 << 16)):
        assert data
    line.sendall(frame(b"") * 101)
    assert rest_of(line) == b""


def test_a_head_is_measured_before_it_is_parsed(start, dial):
    address = start().http_address
    for size, status in (MAX_HEAD_BYTES - 100, b"200"), (MAX_HEAD_BYTES, b"400"):
        head = b"GET /health/live HTTP/1.1\r\nHost: 127.0.0.1\r\nCookie: %s\r\n\r\n" % (b"a" * size)
        (line := dial(address)).sendall(head)
        assert line.recv(12) == b"HTTP/1.1 " + status


def test_a_run_of_messages_that_have_all_arrived_leaves_others_their_turn(engine):
    order = []

    async def commands():
        yield Command("a", Options())
        for _ in range(100):
            order.append("message")
            yield Command("a", "")

    async def bystander():
        while True:
            order.append("other")
            await asyncio.sleep(0)

    async def run():
        other = asyncio.create_task(bystander())
        async for _ in converse(session_with(engine=engine), commands()):
            other.cancel()

    asyncio.run(run())
    assert order.count("message") == 100 and ("message", "message") not in pairwise(order)


@pytest.mark.parametrize(("num_utterances", "seconds"), [(1, 25), (100, 1)])
def test_a_flood_of_messages_is_taken_slowly(monkeypatch, num_utterances, seconds):
    clock = SimpleNamespace(now=0.0)

    async def sleep(seconds):
        clock.now += seconds

    async def take(pace, count):
        for _ in range(count):
            await pace.wait(num_utterances)

    monkeypatch.setattr(rate_limits, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(rate_limits, "asyncio", SimpleNamespace(sleep=sleep))
    asyncio.run(take(pace := rate_limits.MessageThrottle(), 5000))
    assert clock.now == 0
    asyncio.run(take(pace, 10_000))
    assert clock.now == pytest.approx(seconds, abs=0.11)


def test_a_ping_needs_no_answer_while_messages_are_being_taken(start, dial, monkeypatch):
    monkeypatch.setattr(rate_limits, "_MESSAGE_BURST", 50)
    server = start()
    config = server._ports[1]._server.config
    config.ws_ping_interval, config.ws_ping_timeout = 0.1, 1
    (line := dial(server.http_address)).sendall(UPGRADE)
    assert line.recv(12) == b"HTTP/1.1 101"
    empty = b'{"type": "text", "utterance_id": "a", "text": ""}'
    line.sendall(b"".join(map(frame, [OPEN, *[empty] * 1000, OPEN.replace(b"open", b"end")])))
    _, finished, after = line.makefile("rb").read().partition(b'"finished"')
    assert finished and b"ping timeout" in after
