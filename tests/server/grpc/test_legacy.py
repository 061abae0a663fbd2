"""Both older gRPC dialects. Requests are encoded by hand, so they check legacy.proto's numbers."""

import struct
import threading

import grpc
import numpy as np
import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from hypothesis import given, settings
from hypothesis import strategies as st

from cosyvoice_vllm import InvalidRequestError
from cosyvoice_vllm.audio import from_pcm, read_clip, to_pcm
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.server.grpc.legacy import read_either
from cosyvoice_vllm.server.grpc.messages import read_message
from tests.speech_checks import (
    SENTENCE,
    SHORT,
    TRANSCRIPT,
    TWO_SEGMENTS,
    assert_says_the_sentence,
    assert_sounds_like_speech,
    clip_at,
    decode_file,
)
from tests.waiting import is_idle, wait_until

S16, F32 = (to_pcm(clip_at(16000), encoding) for encoding in ("pcm_s16", "pcm_f32"))
SERVICE = "/cosyvoice.CosyVoice"


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode(fields):
    data = b""
    for number, value in fields.items():
        if isinstance(value, float):
            data += varint(number << 3 | 5) + struct.pack("<f", value)
        elif isinstance(value, int):
            data += varint(number << 3) + varint(value)
        else:
            value = encode(value) if isinstance(value, dict) else value
            value = value.encode() if isinstance(value, str) else value
            data += varint(number << 3 | 2) + varint(len(value)) + value
    return data


def decode(data):
    return {field.field_number: field.data for field in UnknownFieldSet(Empty.FromString(data))}


def joined(responses, encoding):
    return from_pcm(b"".join(response[1] for response in responses), encoding)


class Stub:
    def __init__(self, channel):
        self.inference = channel.unary_stream(f"{SERVICE}/Inference", encode, decode)
        self.stream = channel.stream_stream(f"{SERVICE}/StreamInference", encode, decode)
        self.register = channel.unary_unary(f"{SERVICE}/RegisterSpk", encode, decode)


@pytest.fixture(scope="module")
def stub(torch_server):
    with grpc.insecure_channel(torch_server.address) as channel:
        yield Stub(channel)


@pytest.fixture
def native(torch_server):
    with Client(torch_server.address, timeout=300) as client:
        yield client


@pytest.mark.parametrize(
    ("fields", "mode", "voice", "transcript", "instruction"),
    [
        ({1: {1: "V", 2: "T"}}, "speaker", "V", "", ""),
        ({2: {1: "T", 2: "P", 3: S16}}, "zero_shot", None, "P", ""),
        ({3: {1: "T", 2: S16}}, "cross_lingual", None, "", ""),
        ({4: {1: "T", 2: "V", 3: "I"}}, "instruct", "V", "", "I"),
        ({1: "T", 6: {1: "V"}}, "speaker", "V", "", ""),
        ({1: "T", 7: {1: "P", 2: F32}}, "zero_shot", None, "P", ""),
        ({1: "T", 8: {1: F32}}, "cross_lingual", None, "", ""),
        ({1: "T", 9: {1: "I", 2: F32}}, "instruct", None, "", "I"),
        ({1: "T", 10: {1: "V"}}, "auto", "V", "", ""),
        ({1: "T", 11: {1: "I", 2: "V"}}, "instruct", "V", "", "I"),
    ],
)
def test_every_mode_of_both_dialects_is_read(fields, mode, voice, transcript, instruction):
    call = read_either(encode(fields))
    options = call.options
    assert (call.text, options.mode, options.voice) == ("T", mode, voice)
    assert (options.reference_text, options.instruction) == (transcript, instruction)
    is_upstream = max(fields) < 6
    assert options.encoding == ("pcm_s16" if is_upstream else "pcm_f32")
    assert (options.normalize, options.streaming, options.speed) == (is_upstream, False, 1)
    if voice is None:
        clip = read_clip(options.reference_audio)
        assert clip.sample_rate == 16000
        np.testing.assert_allclose(clip.samples, clip_at(16000), atol=1e-4)


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(), st.text(), st.booleans(), st.booleans())
def test_no_text_makes_one_dialect_pass_for_the_other(text, voice, normalize, stream):
    call = read_either(encode({1: text, 2: normalize, 3: stream, 4: 1.5, 6: {1: voice}}))
    options = call.options
    assert (call.text, options.encoding, options.speed) == (text, "pcm_f32", 1.5)
    assert (options.normalize, options.streaming) == (normalize, stream)
    call = read_either(encode({1: {1: voice, 2: text}}))
    assert (call.text, call.options.encoding) == (text, "pcm_s16")


NUMBERS, VALUES = st.integers(1, 12), st.binary() | st.text() | st.floats(width=32) | st.booleans()


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    st.binary() | st.dictionaries(NUMBERS, VALUES | st.dictionaries(NUMBERS, VALUES)).map(encode)
)
def test_any_bytes_give_a_call_or_our_own_error(data):
    try:
        assert isinstance(read_message(data, None, read_either).text, str)
    except InvalidRequestError as error:
        assert str(error)


def test_upstream_gets_16_bit_samples(stub):
    responses = list(stub.inference({2: {1: SENTENCE, 2: TRANSCRIPT, 3: S16}}))
    assert all(response.keys() == {1} for response in responses)
    assert_says_the_sentence(joined(responses, "pcm_s16"))


def test_async_gets_floats_for_text_that_comes_a_character_at_a_time(stub):
    first = {1: "This is dropped.", 2: True, 3: True, 7: {1: TRANSCRIPT, 2: F32}}
    responses = list(stub.stream(iter([first, *({1: letter} for letter in SENTENCE)])))
    assert len(responses) > 1
    assert_says_the_sentence(joined(responses, "pcm_f32"))


def test_async_gets_16_bit_samples_if_it_asks(stub):
    responses = list(stub.inference({1: SHORT, 5: "pcm", 10: {1: "slt"}}))
    assert {response[2] for response in responses} == {b"pcm"}
    assert_sounds_like_speech(joined(responses, "pcm_s16"))


@pytest.mark.parametrize(
    ("name", "start", "text", "count"),
    [("wav", b"RIFF", TWO_SEGMENTS, 2), ("mp3", b"ID3", SHORT, 1)],
)
def test_async_gets_a_file_for_each_segment(stub, name, start, text, count):
    responses = list(stub.inference({1: text, 2: True, 5: name, 6: {1: "slt"}}))
    assert len(responses) == count
    for response in responses:
        assert response[1].startswith(start) and response[2] == name.encode()
        assert_sounds_like_speech(decode_file(response[1]))


def test_a_voice_is_registered_at_its_own_rate_and_replaced(stub, native):
    request = {1: "001", 2: TRANSCRIPT, 3: to_pcm(clip_at(22050), "pcm_f32"), 4: 22050}
    assert stub.register(request) == stub.register(request) == {1: 1, 2: b"001"}
    try:
        (voice,) = (voice for voice in native.voices() if voice.name == "001")
        assert voice.prompt_seconds == pytest.approx(len(S16) / 32000, abs=0.05)
        assert_sounds_like_speech(joined(stub.inference({1: SHORT, 10: {1: "001"}}), "pcm_f32"))
    finally:
        native.remove_voice("001")


def test_a_failed_registration_is_in_the_body(stub):
    assert stub.register({1: "002", 2: TRANSCRIPT, 3: F32}) == {1: 2}  # it has no sample rate


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({}, "INVALID_ARGUMENT", "no mode"),
        ({1: {1: "slt", 2: SHORT}, 5: "pcm"}, "INVALID_ARGUMENT", "neither"),
        ({1: SHORT}, "INVALID_ARGUMENT", "cannot be decoded"),
        ({1: {1: "nobody", 2: SHORT}}, "NOT_FOUND", "no voice 'nobody'"),
        ({3: {1: SHORT, 2: S16[1:]}}, "INVALID_ARGUMENT", "whole number"),
        ({1: SHORT, 8: {}}, "INVALID_ARGUMENT", "empty"),
        ({1: SHORT, 5: "ogg", 6: {}}, "INVALID_ARGUMENT", "not 'ogg'"),
        ({1: SHORT, 3: True, 5: "wav", 6: {}}, "INVALID_ARGUMENT", "With stream set"),
    ],
)
def test_a_bad_request_names_its_cause(stub, fields, code, cause):
    with pytest.raises(grpc.RpcError) as raised:
        list(stub.inference(fields))
    assert raised.value.code().name == code
    assert cause in raised.value.details()


def test_a_stream_without_messages_ends_empty(stub):
    assert list(stub.stream(iter([]))) == []


def test_a_hang_up_cancels_the_utterance(stub, native):
    hung_up = threading.Event()

    def requests():
        yield {3: True, 6: {1: "slt"}}
        hung_up.wait()

    call = stub.stream(requests())
    wait_until(lambda: not is_idle(native))
    assert call.cancel()
    wait_until(lambda: is_idle(native))
    hung_up.set()
