"""The WebSocket and its JSON."""

import base64
import json
from dataclasses import fields

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from cosyvoice_vllm import InvalidRequestError
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.server.conversation import Signal
from cosyvoice_vllm.server.http.websocket import to_command
from tests.listening import SENTENCES
from tests.server.stand_ins import Names, session_with
from tests.waiting import is_idle, wait_until

LAST = ("finished", "cancelled", "failed")


@pytest.fixture
def socket(torch_server):
    with connect(f"ws://{torch_server.http_address}/v1/audio/conversation", proxy=None) as socket:
        yield socket


def message(kind, utterance_id="a", **rest):
    return json.dumps({"type": kind, "utterance_id": utterance_id, **rest})


def read_until(socket, *kinds):
    events = [json.loads(socket.recv(120))]
    while events[-1]["type"] not in kinds:
        events.append(json.loads(socket.recv(120)))
    return events


def num_samples(events):
    return sum(len(base64.b64decode(e["data"])) for e in events if e["type"] == "audio") // 2


def test_flush_cancel_and_failure_on_one_socket(socket):
    socket.send(message("open", "kept", options={"voice": "slt", "sample_rate": 16000}))
    socket.send(message("text", "kept", text="Let me check"))
    socket.send(message("flush", "kept"))
    kept = read_until(socket, "segment")
    assert kept[-1]["text"] == "Let me check."

    socket.send(message("open", "dropped"))
    socket.send(message("text", "dropped", text=" ".join(SENTENCES)))
    dropped = read_until(socket, "audio")
    socket.send(message("cancel", "dropped"))
    dropped += read_until(socket, *LAST)
    assert dropped[-1]["num_samples"] == num_samples(dropped) > 0
    assert dropped[-1]["partial"]["text"].startswith(SENTENCES[0])

    socket.send(message("open", "refused", options={"voice": "nobody"}))
    (refused,) = read_until(socket, *LAST)
    assert (refused["utterance_id"], refused["error"]["code"]) == ("refused", "voice_not_found")

    socket.send(message("end", "kept"))
    kept += read_until(socket, *LAST)
    assert {event["utterance_id"] for event in kept} == {"kept"}
    assert (kept[-1]["type"], kept[-1]["sample_rate"]) == ("finished", 16000)
    assert kept[-1]["num_samples"] == num_samples(kept)


def spoken(socket, *pieces, **options):
    socket.send(message("open", options={"seed": 1, **options}))
    for piece in pieces:
        socket.send(message("text", text=piece))
    socket.send(message("end"))
    return read_until(socket, *LAST)


@pytest.mark.parametrize("pieces", [[], ["."], ["😀"], ["\ud83d"]], ids=ascii)
def test_a_turn_with_nothing_to_speak_finishes(socket, pieces):
    (last,) = spoken(socket, *pieces)
    assert (last["type"], last["num_samples"]) == ("finished", 0)


def test_the_halves_of_a_surrogate_pair_are_one_character(socket):
    events = spoken(socket, "Hi \ud83d", "", "\ude00 there.", output="tokens", max_tokens=2)
    (segment,) = (event for event in events if event["type"] == "segment")
    assert (segment["text"], segment["text_end"]) == ("Hi there.", len("Hi 😀 there."))


def test_an_openai_name_stands_for_the_default_voice(socket):
    assert spoken(socket, voice="alloy")[-1]["type"] == "finished"
    named = message("open", options={"voice": "alloy"})
    assert to_command(named, session_with(Names(["alloy"]))).action.voice == "alloy"
    cloned = message("open", options={"voice": "alloy", "reference_audio": "AAAA"})
    assert to_command(cloned, session_with(Names(["alloy"]))).action == Options(
        reference_audio=bytes(3)
    )


def test_hanging_up_frees_the_engine(socket, torch_server):
    socket.send(message("open", options={"output": "tokens"}))
    socket.send(message("text", text=" ".join(SENTENCES * 50)))
    socket.send(message("open", "waiting"))
    assert read_until(socket, "tokens")[0]["segment"] == 0
    socket.close_timeout = 0
    socket.close()
    with Client(torch_server.address) as client:
        wait_until(lambda: is_idle(client))


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (b"{}", "binary"),
        ("Hello", "Invalid JSON"),
        ("[" * 5000, "Invalid JSON"),
        ("[" * 100_000, "10,000 values"),
        ('{"type": "open"}', "utterance_id"),
        (message("speak"), "'open'"),
    ],
    ids=range(6),
)
def test_an_unreadable_message_closes_the_socket(socket, frame, reason):
    socket.send(frame)
    assert reason in read_until(socket, "error")[0]["error"]["message"]
    with pytest.raises(ConnectionClosedError, match="1008"):
        socket.recv(120)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (message("open", options={"speed": 9}), "speed must be from"),
        (message("open", options={"encoding": "midi"}), "encoding must be one of"),
        (message("open", options={"normalize": "no"}), "options.normalize"),
        (message("open", options={"pitch": 2}), "options.pitch"),
        (message("open", options={"reference_audio": "?"}), "base64"),
        (message("open", options={"pronunciations": {"a": 1}}), "options.pronunciations"),
        (message("open", text="Yes."), "text"),
        (message("text"), "text"),
        (message("end", text="Yes."), "text"),
    ],
)
def test_a_bad_field_is_laid_on_its_utterance(text, reason):
    error = to_command(text, session_with()).action
    assert isinstance(error, InvalidRequestError)
    assert reason in str(error)


def test_a_clip_is_base64():
    clip = bytes(range(256))
    text = message("open", options={"reference_audio": base64.b64encode(clip).decode(), "speed": 2})
    assert to_command(text, session_with()).action == Options(reference_audio=clip, speed=2)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)
OPTIONS = st.dictionaries(st.sampled_from([f.name for f in fields(Options)]), VALUES, max_size=2)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.sampled_from(["open", "open", "text", "end"]),
    st.fixed_dictionaries({"options": OPTIONS})
    | st.fixed_dictionaries({}, optional={"text": VALUES}),
)
def test_any_json_gives_a_command_or_our_own_error(kind, rest):
    try:
        action = to_command(message(kind, **rest), session_with()).action
    except InvalidRequestError as error:
        action = error
    assert isinstance(action, Options | str | Signal | InvalidRequestError)
