"""The wire contract: statuses, health, reflection, voices and both clients."""

import grpc
import pytest
from google.protobuf import descriptor_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from grpc_tools import protoc

import cosyvoice_vllm as cv
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.proto import legacy_pb2, tts_pb2_grpc
from cosyvoice_vllm.proto import tts_pb2 as pb
from cosyvoice_vllm.server.server import Server
from tests.paths import DEMO, ROOT
from tests.waiting import is_idle, wait_until

CLIP = (DEMO / "prompts/awb.wav").read_bytes()
TRANSCRIPT = (DEMO / "prompts/awb.txt").read_text()
INVALID, NOT_FOUND = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel


@pytest.fixture
def stub(channel):
    return tts_pb2_grpc.TextToSpeechStub(channel)


def refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        list(call)
    return caught.value.code(), caught.value.details()


@pytest.mark.parametrize(
    ("options", "text", "code", "cause"),
    [
        ({}, "", INVALID, "nothing to speak"),
        ({}, " ... !!! ", INVALID, "nothing to speak"),
        ({"voice": "nobody"}, "Hi", NOT_FOUND, "slt"),
        ({"voice": "名" * 50_000}, "Hi", NOT_FOUND, "名"),
        ({"speed": 0}, "Hi", INVALID, "speed"),
        ({"speed": float("nan")}, "Hi", INVALID, "speed"),
        ({"mode": 99}, "Hi", INVALID, "mode"),
        ({"language": "tlh"}, "Hi", INVALID, "language"),
        ({"max_tokens": 1001}, "Hi", INVALID, "1000"),
        ({"encoding": "ENCODING_OPUS", "sample_rate": 44100}, "Hi", INVALID, "48"),
        ({"reference_audio": b"not audio"}, "Hi", INVALID, "WAV"),
        ({"reference_audio": CLIP, "voice": "slt"}, "Hi", INVALID, "not both"),
    ],
)
def test_a_bad_request_gets_its_code_and_cause(stub, options, text, code, cause):
    requests = [pb.SynthesizeRequest(options=options), pb.SynthesizeRequest(text=text)]
    unary = pb.SynthesizeTextRequest(options=options, text=text)
    for call in (stub.Synthesize(iter(requests)), stub.SynthesizeText(unary)):
        status, details = refusal(call)
        assert status == code
        assert cause in details


@pytest.mark.parametrize("requests", [[], [{"text": "Hi"}], [{"options": {}}, {"options": {}}]])
def test_messages_out_of_order_are_refused(stub, client, requests):
    call = stub.Synthesize(pb.SynthesizeRequest(**request) for request in requests)
    assert refusal(call)[0] == INVALID
    wait_until(lambda: is_idle(client))


@pytest.mark.parametrize("segments", [[], [[]], [[6561]], [[-1]], [[0] * 1001]])
def test_bad_tokens_are_refused(stub, segments):
    request = pb.DecodeTokensRequest(segments=[{"tokens": tokens} for tokens in segments])
    code, details = refusal(stub.DecodeTokens(request))
    assert code == INVALID
    assert "tokens" in details


def test_a_reply_ends_with_counts_and_a_reason(stub):
    options = {"output": "OUTPUT_BOTH", "encoding": "ENCODING_MULAW", "seed": 2**64 - 1}
    requests = [
        pb.SynthesizeRequest(utterance_id="a", options=options),
        pb.SynthesizeRequest(text="Yes"),
    ]
    responses = list(stub.Synthesize(iter(requests)))
    finished = responses[-1].finished
    assert {response.utterance_id for response in responses} == {"a"}
    assert (finished.reason, finished.sample_rate, finished.seed) == (
        pb.FINISH_REASON_STOP,
        8000,
        2**64 - 1,
    )
    assert finished.num_text_tokens > 0
    assert finished.num_speech_tokens == sum(len(response.tokens.tokens) for response in responses)
    assert finished.num_samples == sum(len(response.audio.data) for response in responses)


def health(channel):
    request = health_pb2.HealthCheckRequest()
    return health_pb2_grpc.HealthStub(channel).Check(request).status


def test_health_and_reflection(channel):
    assert health(channel) == health_pb2.HealthCheckResponse.SERVING
    database = ProtoReflectionDescriptorDatabase(channel)
    assert "cosyvoice_vllm.v1.TextToSpeech" in database.get_services()
    assert (
        database.FindFileContainingSymbol("cosyvoice_vllm.v1.Options").package
        == "cosyvoice_vllm.v1"
    )


def test_a_server_is_not_ready_before_its_model_and_a_taken_port_is_an_error():
    server = Server("127.0.0.1", 0)
    try:
        with grpc.insecure_channel(server.address) as channel:
            assert health(channel) == health_pb2.HealthCheckResponse.NOT_SERVING
        with Client(server.address, timeout=0.2) as client, pytest.raises(cv.DeadlineExceededError):
            client.synthesize("Hi")
        with pytest.raises(cv.ConfigurationError, match="port is taken"):
            Server("127.0.0.1", int(server.address.split(":")[1]))
    finally:
        server.stop()
    with Client(server.address) as client, pytest.raises(cv.UnavailableError, match=server.address):
        client.synthesize("Hi")


def test_voices_are_added_used_and_removed(client):
    info = client.add_voice("../新 voice", CLIP, TRANSCRIPT)
    assert info in client.voices()
    assert client.synthesize("Yes.", voice=info.name).seconds > 0
    with pytest.raises(cv.VoiceExistsError):
        client.add_voice(info.name, CLIP, TRANSCRIPT)
    with pytest.raises(cv.InvalidRequestError, match="spk2info"):
        client.import_voices(b"junk")
    client.remove_voice(info.name)
    with pytest.raises(cv.VoiceNotFoundError):
        client.synthesize("Yes.", voice=info.name)


@pytest.mark.parametrize("stubs", [pb.DESCRIPTOR, legacy_pb2.DESCRIPTOR], ids=["tts", "legacy"])
def test_the_stubs_match_the_proto_file(tmp_path, stubs):
    output, name = tmp_path / "set.pb", stubs.name
    assert (
        protoc.main(["protoc", f"-I{ROOT / 'protos'}", f"--descriptor_set_out={output}", name]) == 0
    )
    (compiled,) = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file
    messages = list(compiled.message_type)
    for message in messages:
        messages += message.nested_type
        for field in message.field:
            field.ClearField("json_name")  # generated code leaves it out
    assert compiled == descriptor_pb2.FileDescriptorProto.FromString(stubs.serialized_pb)
