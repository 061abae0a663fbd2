"""Connections on which nothing happens."""

import json
import socket
import time

import grpc
import pytest
from websockets.sync.client import connect

from cosyvoice_vllm import Finished
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.server.server import Server
from tests.rig import held_flow
from tests.speech_checks import SHORT
from tests.waiting import wait_until

IDLE_SECONDS = 0.5
BODY = json.dumps({"input": "Yes.", "response_format": "pcm"}).encode()
HEAD = (
    b"POST /v1/audio/speech HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n" % len(BODY)
)


@pytest.fixture(scope="module")
def impatient(strict_rig):
    server = Server("127.0.0.1", 0, 0, idle_timeout=IDLE_SECONDS)
    server.serve(strict_rig.engine)
    yield server
    server.stop()


def send(server, data):
    host, port = server.http_address.split(":")
    connection = socket.create_connection((host, int(port)), timeout=60)
    connection.sendall(data)
    return connection


def until_closed(connection):
    with connection, connection.makefile("rb") as replies:
        return replies.read()


@pytest.mark.parametrize("sent", [b"", HEAD[:30]])
def test_an_http_connection_without_a_request_is_closed(impatient, sent):
    assert until_closed(send(impatient, sent)) == b""


def test_a_body_that_stops_is_answered_with_the_limit(impatient, caplog):
    head, body = until_closed(send(impatient, HEAD + BODY[:5])).split(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 408")
    assert "sent nothing for 0.5 s" in json.loads(body)["error"]["message"]
    assert "ERROR" not in caplog.text


def test_a_caller_who_waits_for_the_server_is_not_idle(impatient, rig):
    with held_flow() as has_begun:
        connection = send(impatient, HEAD + BODY)
        assert has_begun.wait(60)
        time.sleep(3 * IDLE_SECONDS)
    reply = until_closed(connection)
    assert reply.startswith(b"HTTP/1.1 200")
    assert reply.endswith(b"\r\n0\r\n\r\n")


def test_a_grpc_connection_without_a_call_is_closed(impatient):
    states = []
    with grpc.insecure_channel(impatient.address) as channel:
        channel.subscribe(states.append, try_to_connect=True)
        ready_then_idle = [grpc.ChannelConnectivity.READY, grpc.ChannelConnectivity.IDLE]
        wait_until(lambda: states[-2:] == ready_then_idle)
        channel.unsubscribe(states.append)


def test_clients_and_conversations_go_on_after_a_silence(impatient, rig):
    with (
        Client(impatient.address, timeout=300) as client,
        client.conversation() as conversation,
        connect(f"ws://{impatient.http_address}/v1/audio/conversation") as websocket,
    ):
        time.sleep(4 * IDLE_SECONDS)
        assert websocket.ping().wait(60)
        conversation.open(max_tokens=5).append(SHORT)
        conversation.end()
        *_, (_, last) = conversation
        assert isinstance(last, Finished)
        time.sleep(4 * IDLE_SECONDS)
        assert client.info().backend == "torch"
