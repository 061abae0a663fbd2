"""Whatever a parser is given, it answers with a result or with our own error."""

import base64
import json
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import cosyvoice_vllm as cv
from cosyvoice_vllm.cli import environment, serve
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.proto.legacy_pb2 import AsyncRequest, UpstreamRequest
from cosyvoice_vllm.server.access import Access, bearer_key
from cosyvoice_vllm.server.conversation import Command
from cosyvoice_vllm.server.grpc.legacy import read_either
from cosyvoice_vllm.server.grpc.messages import read_message
from cosyvoice_vllm.server.http.guard import key_in_subprotocols
from cosyvoice_vllm.server.http.speech_request import SpeechRequest
from cosyvoice_vllm.server.http.websocket import error_json, to_command
from cosyvoice_vllm.server.origins import Origins
from tests.server.stand_ins import NO_VOICES, session_with

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

KEYS = st.text(
    st.characters(min_codepoint=33, max_codepoint=126, exclude_characters=","), min_size=1
)
PARTS = [
    "http",
    "https",
    "://",
    "site.example",
    "localhost",
    "127.0.0.1",
    "[::1]",
    ":80",
    *":.@/[*",
]
URLS = st.lists(st.sampled_from(PARTS) | st.text(max_size=2), max_size=6).map("".join)
MESSAGES = [
    b'{"type": "open", "utterance_id": "a", "options": {"speed": 1.5, "reference_audio": "AAAA"}}',
    b'{"type": "text", "utterance_id": "a", "text": "Yes \\ud83d\\ude00."}',
]
REQUESTS = [
    UpstreamRequest(zero_shot={"text": "Yes.", "transcript": "No.", "clip": bytes(8)}),
    AsyncRequest(text="Yes.", speed=1.5, format="wav", cross_lingual={"clip": bytes(8)}),
]


@st.composite
def damaged(draw, originals):
    data = bytearray(draw(st.sampled_from(originals)))
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.integers(0, 3))] = draw(st.binary(max_size=3))
    return bytes(data)


@seeded
@given(damaged([request.SerializeToString() for request in REQUESTS]))
@example(b"\x0b" * 100_000)
def test_a_damaged_request_of_either_dialect(data):
    with suppress(cv.InvalidRequestError):
        assert isinstance(read_message(data, None, read_either).options, Options)


@seeded
@given(st.text() | damaged(MESSAGES).map(lambda data: data.decode("latin-1")))
@example("[" * 100_000)
@example('{"type": "text", "utterance_id": "\\ud800", "text": "a"}')
@example('{"type": "open", "utterance_id": "", "options": {"seed": ' + "9" * 10_000 + "}}")
@example('{"type": "open", "utterance_id": "", "options": {"speed": NaN}}')
def test_any_websocket_frame(text):
    try:
        assert isinstance(to_command(text, session_with()), Command)
    except cv.InvalidRequestError as error:
        assert json.loads(error_json(error))["error"]["code"] == "invalid_request"


@seeded
@given(st.sampled_from(["", "data:", "data:audio/wav;base64,"]), st.text() | URLS)
def test_any_ref_audio(start, rest):
    with suppress(cv.InvalidRequestError):
        options = SpeechRequest(input="Yes.", ref_audio=start + rest).to_options(NO_VOICES)
        assert isinstance(options.reference_audio, bytes)


@seeded
@given(KEYS, st.sampled_from(["Bearer ", "bearer  ", "BEARER "]))
def test_any_key_survives_both_ways_of_sending_it(key, scheme):
    encoded = base64.urlsafe_b64encode(key.encode()).decode().rstrip("=")
    assert bearer_key(scheme + key) == key_in_subprotocols([f"cosyvoice.key.{encoded}"]) == key


@seeded
@given(st.text())
def test_nothing_else_passes_for_the_key(text):
    access = Access(api_keys=["the-one-key"])
    offered = key_in_subprotocols([f"cosyvoice.key.{text}"])
    for key in (bearer_key(text), bearer_key(f"Bearer {text}"), offered):
        with pytest.raises(cv.AuthenticationError):
            access.caller_of(key)


@seeded
@given(URLS | st.none(), URLS)
def test_any_origin_and_host(origin, host):
    with suppress(cv.PermissionDeniedError):
        Origins().check(origin, host)
        assert origin in (None, f"http://{host}", f"https://{host}")
        assert not host.partition(":")[0].endswith("example")


@seeded
@given(URLS | URLS.map("http://".__add__))
def test_any_origin_to_allow(text):
    with suppress(cv.ConfigurationError):
        (origin,) = Origins([text]).allowed
        assert origin == "*" or origin.count("/") == 2


@seeded
@given(
    st.sampled_from(["PORT", "HTTP_PORT", "MEMORY_GIB", "ENGINE_ARG", "API_KEY", "DTYPE", "HOST"]),
    st.text() | st.text("-=²1a[ ", max_size=4),
)
def test_any_variable(name, value):
    try:
        args = environment.parse(serve._parser(), [], {f"COSYVOICE_{name}": value})
    except SystemExit as error:
        assert error.code == 2
    else:
        assert getattr(args, name.lower()) not in ("", [])
