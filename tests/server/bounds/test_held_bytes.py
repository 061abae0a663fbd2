"""The bytes that open requests hold, and an upload that the disk cannot."""

import base64
import errno
import json
import tempfile

import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from cosyvoice_vllm import Failed, OverloadedError
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.server import intake
from cosyvoice_vllm.server.intake import MemoryBudget, Reservation
from tests.speech_checks import CLIP_PATH
from tests.waiting import wait_until

MIB = 1 << 20
CLIP = CLIP_PATH.read_bytes()
ENCODED = base64.b64encode(CLIP).decode()


@pytest.fixture
def tight(start, monkeypatch):
    """It has room for two clips."""
    small, ordinary, large = intake._TIERS
    less = ordinary._replace(max_total=2.5 * len(CLIP))
    monkeypatch.setattr(intake, "_TIERS", (small, less, large))
    return start()


def fill(held, size):
    claims = []
    with pytest.raises(OverloadedError, match="MiB in all"):
        while True:
            (claim := Reservation(held)).add(size)
            claims.append(claim)
    return claims


def test_large_requests_leave_room_for_ordinary_ones_and_those_for_small_ones():
    held = MemoryBudget()
    large = fill(held, 20 * MIB)
    assert (len(large), len(fill(held, MIB))) == (12, 1024)
    Reservation(held).add(60_000)
    large[0].close()
    assert len(fill(held, 20 * MIB)) == 1


def test_all_transports_share_the_bound_and_get_it_back(tight):
    def post():
        return tight.http.post("/v1/audio/speech", json={"input": ".", "ref_audio": ENCODED})

    with Client(tight.address, timeout=300) as client:
        with client.conversation() as conversation:
            *_, third = (conversation.open(reference_audio=CLIP) for _ in range(3))
            events = iter(conversation)
            utterance, event = next(events)
            assert utterance is third and isinstance(event.error, OverloadedError)

            talkative = conversation.open()
            talkative.append(" " * len(CLIP))
            utterance, event = next(events)
            assert utterance is talkative and isinstance(event, Failed)

            assert (post().status_code, post().headers["retry-after"]) == (429, "1")
            with pytest.raises(OverloadedError):
                client.convert(CLIP)
            with connect(tight.socket_url, proxy=None) as socket:
                options = {"reference_audio": ENCODED}
                socket.send(json.dumps({"type": "open", "utterance_id": "", "options": options}))
                assert json.loads(socket.recv(60))["error"]["code"] == "overloaded"
            assert tight.http.post("/v1/audio/speech", json={"input": "."}).is_success
        wait_until(lambda: post().is_success)
    assert all(post().is_success for _ in range(3))


def test_a_websocket_message_counts_while_it_arrives(tight):
    with connect(tight.socket_url, proxy=None) as socket:
        socket.socket.sendall(b"\x81\xff" + (4 * MIB).to_bytes(8) + bytes(4))  # a frame's header
        socket.socket.sendall(bytes(int(2.5 * len(CLIP))))
        with pytest.raises(ConnectionClosedError, match="1013"):
            socket.recv(60)


def test_a_full_disk_is_not_the_callers_fault(start, monkeypatch):
    def full(*arguments, **flags):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    files = {"audio_sample": bytes(2 * MIB)}
    reply = start().http.post("/v1/audio/voices", data={"name": "a"}, files=files)
    assert (reply.status_code, "No space left" in reply.text) == (503, True)
