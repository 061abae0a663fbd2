"""Keys and TLS, on every transport."""

import asyncio
import json
import logging
import re

import grpc
import httpx
import openai
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import cosyvoice_vllm as cv
from cosyvoice_vllm.client import AsyncClient, Client
from cosyvoice_vllm.proto import tts_pb2
from cosyvoice_vllm.proto.legacy_pb2 import UpstreamRequest
from cosyvoice_vllm.server.listening import Tls
from tests.commands import run
from tests.server.access.keys import ADMIN_KEY, BRIEF, KEY, OTHER_KEY, bearer, say

BAD_KEYS = [None, "wrong", KEY[:-1], KEY + "x"]
NATIVE = tts_pb2.DESCRIPTOR.services_by_name["TextToSpeech"]
METHODS = [
    *(f"/{NATIVE.full_name}/{method.name}" for method in NATIVE.methods),
    *(f"/cosyvoice.CosyVoice/{name}" for name in ("Inference", "StreamInference", "RegisterSpk")),
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
]


@pytest.fixture
def channel(locked, pem):
    credentials = grpc.ssl_channel_credentials(pem.ca.read_bytes())
    with grpc.secure_channel(locked.address, credentials) as channel:
        yield channel


def metadata(key):
    return [(name.lower(), value) for name, value in bearer(key).items()]


@pytest.mark.parametrize("key", BAD_KEYS)
def test_every_grpc_method_needs_the_key(channel, key):
    for method in METHODS:
        with pytest.raises(grpc.RpcError) as caught:
            list(channel.unary_stream(method)(b"", metadata=metadata(key)))
        assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED, method


@pytest.mark.parametrize("key", BAD_KEYS)
def test_every_http_route_needs_the_key(locked, key):
    paths = locked.http.get("/openapi.json").json()["paths"]
    for path in paths.keys() - {"/health", "/health/live"}:
        for method in {"get", *paths[path]}:
            reply = locked.http.request(method, path, headers=bearer(key))
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer"), path
            assert reply.json()["error"]["code"] == "invalid_api_key"


def test_probes_and_static_pages_need_no_key(locked, channel):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == reply.SERVING
    docs_files = re.findall(r'"(/docs/[^"]+)"', locked.http.get("/docs").text)
    for path in ("/health", "/", "/page/main.js", "/docs", docs_files[0]):
        assert locked.http.get(path).status_code == 200, path
    assert locked.http.get("/openapi.json").json()["security"] == [{"key": []}]


@pytest.mark.parametrize("key", [KEY, OTHER_KEY, ADMIN_KEY])
def test_each_key_opens_both_ports(locked, pem, key):
    assert locked.http.get("/v1/audio/voices", headers=bearer(key)).status_code == 200
    with Client(locked.address, api_key=key, tls_ca=pem.ca) as client:
        assert client.info().backend == "torch"


def test_the_blocking_client_sends_its_key_on_streams(locked, pem):
    with Client(locked.address, api_key=KEY, tls_ca=pem.ca) as client:
        assert client.synthesize(iter(["Yes."]), **BRIEF).seconds > 0
    with Client(locked.address, tls_ca=pem.ca) as client:
        for text in ("Yes.", iter(["Yes."])):
            with pytest.raises(cv.AuthenticationError, match="needs an API key"):
                client.synthesize(text)


def test_the_asyncio_client_sends_its_key(locked, pem):
    async def speak(key):
        async with AsyncClient(locked.address, api_key=key, tls_ca=pem.ca) as client:
            return await client.synthesize("Yes.", **BRIEF)

    assert asyncio.run(speak(KEY)).seconds > 0
    with pytest.raises(cv.AuthenticationError, match="not valid"):
        asyncio.run(speak("wrong"))


def test_a_legacy_client_speaks_with_the_key(channel):
    request = UpstreamRequest(sft={"voice": "slt", "text": "Yes."}).SerializeToString()
    inference = channel.unary_stream("/cosyvoice.CosyVoice/Inference")
    assert list(inference(request, metadata=metadata(KEY)))


def test_openais_sdk_sends_the_key(locked):
    def models(key):
        url = locked.http.base_url.join("/v1")
        return openai.OpenAI(base_url=str(url), api_key=key, http_client=locked.http).models.list()

    assert len(models(KEY).data) == 1
    with pytest.raises(openai.AuthenticationError):
        models("wrong")


def test_the_websocket_needs_the_key(locked, trust):
    with connect(locked.socket_url, ssl=trust, additional_headers=bearer(KEY)) as socket:
        assert say(socket)["type"] == "finished"
    for offer in ({}, {"subprotocols": ["cosyvoice", "cosyvoice.key.d3Jvbmc"]}):
        with pytest.raises(InvalidStatus) as caught, connect(locked.socket_url, ssl=trust, **offer):
            pass
        assert caught.value.response.status_code == 401
        assert json.loads(caught.value.response.body)["error"]["code"] == "invalid_api_key"


@pytest.mark.parametrize("tls", [False, True])
def test_a_client_without_tls_or_without_the_authority_gets_nowhere(locked, tls):
    with Client(locked.address, api_key=KEY, tls=tls) as client, pytest.raises(cv.UnavailableError):
        client.info()
    with pytest.raises(httpx.TransportError):
        httpx.get(f"{'https' if tls else 'http'}://{locked.http_address}/health")


def test_the_commands_take_a_key_and_an_authority(locked, pem, tmp_path, monkeypatch):
    where = "--server", locked.address, "--tls-ca", pem.ca
    assert "needs an API key" in run("voices", "list", *where).stderr
    assert "not valid" in run("bench", *where, "--api-key", "wrong").stderr
    assert "slt" in run("voices", "list", *where, "--api-key", KEY).stdout
    monkeypatch.setenv("COSYVOICE_API_KEY", f"{KEY} another")
    assert run("say", "Yes.", "-o", tmp_path / "yes.wav", *where).returncode == 0
    (rows := tmp_path / "rows.txt").write_text("Yes.")
    assert run("batch", rows, "--out-dir", tmp_path / "out", *where).returncode == 0


def test_unusable_files_and_keys_are_named(pem, tmp_path):
    with pytest.raises(cv.ConfigurationError, match="not a certificate and its private key"):
        Tls(pem.ca, pem.key)
    with pytest.raises(cv.ConfigurationError, match="missing cannot be read"):
        Tls(pem.cert, tmp_path / "missing")
    with pytest.raises(cv.ConfigurationError, match="no certificate"):
        Client("127.0.0.1:1", tls_ca=pem.key)
    with pytest.raises(cv.ConfigurationError, match="printable ASCII"):
        Client("127.0.0.1:1", api_key="key\n")


def test_the_log_holds_neither_keys_nor_text(locked, pem, trust, caplog):
    caplog.set_level(logging.INFO)
    caplog.set_level(logging.DEBUG, "cosyvoice_vllm")
    text, wrong = "Marzipan.", "mistyped-key"
    for key in (KEY, wrong):
        for body in ({"input": text}, {"input": text, "speed": text}):
            locked.http.post("/v1/audio/speech", json=body, headers=bearer(key))
        locked.http.post("/inference_sft", data={"tts_text": text}, headers=bearer(key))
        locked.http.post("/v1/models/load", headers=bearer(key))
    with connect(locked.socket_url, ssl=trust, additional_headers=bearer(KEY)) as socket:
        say(socket, text)
    with pytest.raises(InvalidStatus), connect(locked.socket_url, ssl=trust):
        pass
    with Client(locked.address, api_key=KEY, tls_ca=pem.ca) as client:
        client.synthesize(text, instruction=text, **BRIEF)
        with pytest.raises(cv.InvalidRequestError):
            client.synthesize(text, reference_audio=b"junk", reference_text=text)
    assert "WebSocket" in caplog.text  # so the server's records do arrive here
    assert not any(secret in caplog.text.lower() for secret in (KEY, wrong, "marzipan"))
    assert max(record.levelno for record in caplog.records) < logging.ERROR


def test_a_refusal_that_crosses_a_write_keeps_its_status(start):
    address = start(api_keys=[KEY]).address

    async def converse():
        async with AsyncClient(address, api_key="wrong") as client, client.conversation() as call:
            utterance = call.open()
            for _ in range(30):
                utterance.append("Hi ")
            async for _ in call:
                pass

    for _ in range(40):
        with pytest.raises(cv.AuthenticationError):
            asyncio.run(converse())
