"""JSON values and protobuf fields are counted rightly, whatever the text in them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cosyvoice_vllm import InvalidRequestError
from cosyvoice_vllm.core.options import MAX_PRONUNCIATIONS
from cosyvoice_vllm.proto.tts_pb2 import DecodeTokensRequest
from cosyvoice_vllm.server.grpc.messages import read_message
from cosyvoice_vllm.server.grpc.service import MAX_DECODE_TOKENS
from cosyvoice_vllm.server.http.bodies import load_json
from cosyvoice_vllm.server.http.websocket import to_command
from tests.server.stand_ins import session_with

TEXT = st.text('\\",[{a', max_size=20)
TERMS = {f"term{index}": "a, b" for index in range(MAX_PRONUNCIATIONS)}


def read(data):
    return read_message(data, DecodeTokensRequest.DESCRIPTOR, DecodeTokensRequest.FromString)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(TEXT, min_size=1) | st.dictionaries(TEXT, TEXT, min_size=1))
def test_marks_inside_strings_are_no_values(values):
    assert load_json(json.dumps(values), len(values)) == values
    with pytest.raises(InvalidRequestError, match="more than"):
        load_json(json.dumps(values), len(values) - 1)


def test_the_largest_sensible_messages_pass():
    opening = {"type": "open", "utterance_id": "a", "options": {"pronunciations": TERMS}}
    assert to_command(json.dumps(opening), session_with()).action.pronunciations == TERMS
    request = DecodeTokensRequest(
        options={"pronunciations": TERMS, "reference_audio": bytes(20 << 20), "speed": 2},
        segments=[{"tokens": [6000] * 100}] * (MAX_DECODE_TOKENS // 100 - 100),
    )
    assert read(request.SerializeToString()) == request


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x12\x00" * 20_001, "20,000 fields"),
        (DecodeTokensRequest(segments=[{"tokens": [-1] * 500_000}]).SerializeToString(), "4 MiB"),
        (b"\xff" * 50_000, "cannot be decoded"),
        (b"\x0b" * 50_000, "cannot be decoded"),
    ],
    ids=range(4),
)
def test_a_message_is_refused_before_it_is_parsed(data, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        read_message(data, DecodeTokensRequest.DESCRIPTOR, pytest.fail)
