"""Oversized and odd values in every field of every transport cost little, and break nothing.

The fields come from the schemas, so a new one is covered. Each request is otherwise sound, and has
nothing to speak.
"""

import json
import random
from dataclasses import fields
from functools import partial
from urllib.parse import urlencode

import grpc
import httpx
import pytest
from google.protobuf.message_factory import GetMessageClass
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.engine.request.queues import MAX_PENDING_CHARACTERS
from cosyvoice_vllm.proto import legacy_pb2, tts_pb2
from cosyvoice_vllm.server.http.speech_request import SpeechRequest
from tests.server.access.keys import ADMIN_KEY
from tests.server.bounds.work import counting

MANY = 100_000
# A request with nothing to speak takes a few thousand calls. One for each item would pass MANY.
MAX_LOOP_CALLS = MANY // 3
MAX_COMPOSED = 2000
MAX_REPLY = 20_000
BYTES_PER_BYTE, SPARE_BYTES = 16, 4 << 20  # the test's own client counts too
BYTES_PER_ESCAPED_BYTE = 100  # urllib's cost for a form without files, which has at most 2 MiB

TEXTS = ("input", "text", "tts_text")
HALVES = [("\u0301", "\u0316"), ("<|a", "|>"), ("😀", "\0"), (" ", "-"), ("\\", '",'), ("A", "=")]
ODD_TEXTS = ["", " ", "\0", "\u0301\u0316" * 200, "\u202e\n", "../..", "<|<||>|>"]
ODD_VALUES = [None, True, -1, 2**64, 10**400, 1e308, float("nan"), "\ud800", [], {"id": {}}]
FORMS = {
    "/v1/audio/voices": ["name", "ref_text", "replace", "audio_sample"],
    "/v1/audio/voices/check": ["ref_text", "audio_sample"],
    "/inference_sft": ["tts_text", "spk_id", "stream", "speed", "volume", "trim_silence"],
    "/inference_zero_shot": ["prompt_text", "prompt_wav"],
    "/inference_instruct": ["instruct_text"],
}
FILES = ("audio_sample", "prompt_wav")
FAULTS = (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN, grpc.StatusCode.UNAVAILABLE)


@pytest.fixture
def judge(start, engine, caplog):
    """Calls `send(data)`, which returns the size of the reply, and checks the work that it took."""
    server = start()

    def judge(place, send, data, bytes_per_byte=BYTES_PER_BYTE):
        with counting(server._loop, engine._loop) as work:
            reply_size = send(data)
        what = f"{place}: {data[:150]!r}, {len(data)} long: {work}"
        assert work.loop_calls < MAX_LOOP_CALLS, what
        assert work.longest_composed <= MAX_COMPOSED, what
        assert work.peak_bytes < bytes_per_byte * len(data) + SPARE_BYTES, what
        assert reply_size < MAX_REPLY, what
        assert not [record for record in caplog.records if record.exc_info], what

    judge.server = server
    server.http.post("/v1/audio/speech", json={"input": "😀"})  # what is built only once
    return judge


def texts(name, rng):
    """A long text is the product's work, so the text itself is made longer than its limit."""
    if name in TEXTS:
        return ["-" * (MAX_PENDING_CHARACTERS + 1), rng.choice(ODD_TEXTS)]
    first, second = rng.choice(HALVES)
    marks = "a" + "\u0301" * (MANY // 10) + "\u0316" * (MANY // 10)
    return [marks, first * MANY + second * MANY, rng.choice(ODD_TEXTS)]


def json_values(name):
    rng = random.Random(name)
    many = rng.choice([[0] * MANY, [[]] * MANY, dict.fromkeys(map(str, range(MANY)), "a")])
    return [*texts(name, rng), many, *rng.sample(ODD_VALUES, 2)]


def json_variants(sound, names):
    for name in (*names, "unknown" * MANY):
        for value in json_values(name[:20]):
            yield name[:20], {**sound, name: value}
    yield "many unknown fields", {**sound, **dict.fromkeys(map(str, range(MANY)), 0)}


def post(server, path, kind, data):
    headers = {"Content-Type": kind, "Authorization": f"Bearer {ADMIN_KEY}"}
    reply = server.http.post(path, content=data, headers=headers)
    assert reply.status_code < 500, (data[:150], reply.text)
    return len(reply.content)


def test_json_bodies(judge):
    for path, sound, names in [
        ("/v1/audio/speech", {"input": "."}, SpeechRequest.model_fields),
        ("/v1/models/load", {}, []),
    ]:
        send = partial(post, judge.server, path, "application/json")
        for name, body in json_variants(sound, names):
            judge(name, send, json.dumps(body).encode())


def test_forms(judge):
    sound = {
        "tts_text": ".",
        "spk_id": "slt",
        "name": "a",
        "prompt_text": "a",
        "instruct_text": "a",
    }
    for path, names in FORMS.items():
        variants = [{name: text} for name in names for text in texts(name, random.Random(name))]
        for variant in (*variants, dict.fromkeys(map(str, range(2000)), "")):
            form = {**sound, **dict.fromkeys(FILES, "RIFF"), **variant}
            files = {name: form.pop(name).encode() for name in FILES}
            request = httpx.Request("POST", path, data=form, files=files)
            place, send = (path, next(iter(variant))), partial(post, judge.server, path)
            judge(place, partial(send, request.headers["content-type"]), request.read())
            escaped = partial(send, "application/x-www-form-urlencoded")
            judge(place, escaped, urlencode(form).encode(), BYTES_PER_ESCAPED_BYTE)


def test_paths_and_headers(judge):
    def send(data):
        name, _, value = data.partition(":")
        if name == "path":
            reply = judge.server.http.delete(f"/v1/audio/voices/{value}")
        else:
            reply = judge.server.http.post("/v1/audio/voices", headers={name: value})
        assert 400 <= reply.status_code < 500
        return len(reply.content)

    for count in (2500, 5000):  # within the limit of a request's head, and over it
        judge("path", send, "path:a" + "\u0301" * count + "\u0316" * count)
        for name in ("authorization", "origin", "host", "content-type"):
            judge(name, send, f"{name}:a" + ';a="\\"' * 2 * count)


def test_websocket_messages(judge):
    def send(data):
        with connect(judge.server.socket_url, proxy=None) as socket:
            if not data.startswith('{"type": "open"'):
                socket.send('{"type": "open", "utterance_id": "a"}')
            try:
                socket.send(data)
                socket.send('{"type": "end", "utterance_id": "a"}')
            except ConnectionClosed:
                pass  # its error is still to be read
            reply = socket.recv(120)
        assert "server_error" not in reply, (data[:150], reply)
        return len(reply)

    for name, options in json_variants({}, [field.name for field in fields(Options)]):
        judge(name, send, json.dumps({"type": "open", "utterance_id": "a", "options": options}))
    sound = {"type": "text", "utterance_id": "a", "text": "."}
    for name, message in json_variants(sound, sound):
        judge(name, send, json.dumps(message))


def proto_variants(kind, rng, seen):
    """Each is the fields of one message. A type that has been met before is tried once more."""
    variants = []
    for field in kind.fields:
        if field.message_type is None or field.message_type.GetOptions().map_entry:
            values = proto_values(field, rng)
        else:
            values = [inner for _, inner in proto_variants(field.message_type, rng, seen)]
            if field.is_repeated:
                values = [[{}] * MANY, *([inner] for inner in values)]
        variants += [(field.name, {field.name: value}) for value in values]
    if kind in seen:
        return rng.sample(variants, min(3, len(variants)))
    seen.add(kind)
    return variants


def proto_values(field, rng):
    if field.message_type is not None:
        return [dict.fromkeys(map(str, range(MANY)), "a"), {"a" * MANY: "b"}, {"a": "b" * MANY}]
    if field.is_repeated:
        return [[1] * 10 * MANY, [-1]]
    if field.type == field.TYPE_STRING:
        return texts(field.name, rng)
    if field.type == field.TYPE_BYTES:  # too long even as bare samples
        return [rng.choice([b"RIFF", b"PK", b"\xff\xfb"]) + rng.randbytes(50 * MANY), b""]
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return [rng.choice([float("nan"), float("inf"), -1e30])]
    return [True if field.type == field.TYPE_BOOL else 2**31 - 1]


def grpc_methods():
    for service in tts_pb2.DESCRIPTOR.services_by_name.values():
        for method in service.methods:
            yield f"/{service.full_name}/{method.name}", method.input_type
    yield "/cosyvoice.CosyVoice/Inference", legacy_pb2.UpstreamRequest.DESCRIPTOR
    yield "/cosyvoice.CosyVoice/Inference", legacy_pb2.AsyncRequest.DESCRIPTOR
    yield "/cosyvoice.CosyVoice/StreamInference", legacy_pb2.AsyncRequest.DESCRIPTOR
    yield "/cosyvoice.CosyVoice/RegisterSpk", legacy_pb2.RegisterRequest.DESCRIPTOR


def test_grpc_messages(judge):
    opening = tts_pb2.SynthesizeRequest(options={}).SerializeToString()
    key = [("authorization", f"Bearer {ADMIN_KEY}")]

    def send(path, before, data):
        try:
            replies = channel.stream_stream(path)(iter([*before, data]), metadata=key, timeout=120)
            return sum(map(len, replies))
        except grpc.RpcError as error:
            assert error.code() not in FAULTS, (path, data[:150], error)
            return len(error.details())

    seen = set()
    with grpc.insecure_channel(judge.server.address) as channel:
        for path, kind in grpc_methods():
            for name, values in proto_variants(kind, random.Random(path), seen):
                before = [opening] if path.endswith("/Synthesize") and name != "options" else []
                data = GetMessageClass(kind)(**values).SerializeToString()
                judge((path, name), partial(send, path, before), data)
            judge((path, "unknown fields"), partial(send, path, []), b"\xf8\x07\x00" * MANY)
