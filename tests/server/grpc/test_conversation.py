"""The Synthesize call's rules, message by message."""

import grpc
import pytest

from cosyvoice_vllm.proto import tts_pb2, tts_pb2_grpc
from cosyvoice_vllm.proto.tts_pb2 import SynthesizeRequest as Request
from cosyvoice_vllm.server.conversation import MAX_OPEN_UTTERANCES

BRIEF = {"output": tts_pb2.OUTPUT_TOKENS, "max_tokens": 3}
CONVERSATION = Request(conversation={})
INVALID = grpc.StatusCode.INVALID_ARGUMENT


@pytest.fixture
def call(torch_server):
    with grpc.insecure_channel(torch_server.address) as channel:
        synthesize = tts_pb2_grpc.TextToSpeechStub(channel).Synthesize
        yield lambda *requests: list(synthesize(iter(requests), timeout=120))


def endings(responses):
    pairs = [(response.utterance_id, response.WhichOneof("event")) for response in responses]
    return [pair for pair in pairs if pair[1] in ("finished", "cancelled", "failed")]


def test_a_single_utterance_needs_its_label_only_once(call):
    first = Request(utterance_id="a", options=BRIEF)
    responses = call(first, Request(text="Yes"), Request(flush={}), Request(text="No"))
    assert [r.segment.text for r in responses if r.HasField("segment")] == ["Yes.", "No."]
    assert endings(responses) == [("a", "finished")]
    assert endings(call(first, Request(cancel={}))) == [("a", "cancelled")]


@pytest.mark.parametrize(
    ("requests", "code", "message"),
    [
        ([], INVALID, "first message"),
        ([Request(text="Yes.")], INVALID, "first message"),
        ([Request(options={"speed": 9})], INVALID, "speed"),
        ([Request(options={"voice": "nobody"})], grpc.StatusCode.NOT_FOUND, "nobody"),
        ([Request(options={}), Request(options={})], INVALID, "begin with `conversation`"),
        ([Request(options={}), Request(utterance_id="b", text="x")], INVALID, "another"),
        ([CONVERSATION, CONVERSATION], INVALID, "Only the first"),
        ([CONVERSATION, Request(options={}), Request(options={})], INVALID, "still open"),
        ([CONVERSATION, Request(utterance_id="a" * 257, options={})], INVALID, "at most 256"),
    ],
)
def test_faults_that_end_the_call(call, requests, code, message):
    with pytest.raises(grpc.RpcError) as raised:
        call(*requests)
    assert raised.value.code() == code
    assert message in raised.value.details()


def test_each_refused_utterance_fails_once(call):
    responses = call(
        CONVERSATION,
        Request(utterance_id="fast", options={"speed": 9}),
        Request(utterance_id="fast", text="Yes."),
        Request(utterance_id="unopened", text="Yes."),
        Request(utterance_id="unopened", end={}),
        Request(utterance_id="blank", options=BRIEF),
        Request(utterance_id="blank"),
        Request(utterance_id="good", options=BRIEF),
        Request(utterance_id="good", text="Yes."),
    )
    failed = [(name, "failed") for name in ("blank", "fast", "unopened")]
    assert sorted(endings(responses)) == sorted([*failed, ("good", "finished")])
    assert {r.failed.code for r in responses if r.HasField("failed")} == {INVALID.value[0]}


def test_open_utterances_are_limited(call):
    ids = [str(index) for index in range(MAX_OPEN_UTTERANCES + 1)]
    first, *rest = call(
        CONVERSATION,
        *(Request(utterance_id=name, options=BRIEF) for name in ids),
        *(Request(utterance_id=name, cancel={}) for name in ids),
    )
    assert first.utterance_id == ids[-1]
    assert f"at most {MAX_OPEN_UTTERANCES}" in first.failed.message
    assert sorted(endings(rest)) == sorted((name, "cancelled") for name in ids[:-1])
