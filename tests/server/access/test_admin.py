"""Unloading the model and loading it again."""

import json
import weakref

import grpc
import httpx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from websockets.sync.client import connect

import cosyvoice_vllm as cv
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine import heap
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.server.access import Access
from cosyvoice_vllm.server.server import Server
from tests.paths import DEMO
from tests.server.access.keys import ADMIN_KEY, BRIEF, KEY, bearer, say
from tests.speech_checks import SENTENCE

LOAD, UNLOAD = "/v1/models/load", "/v1/models/unload"


@pytest.mark.parametrize("path", [LOAD, UNLOAD])
def test_the_routes_are_off_without_an_admin_key_and_need_it_otherwise(keyless, locked, path):
    reply = keyless.http.post(path, headers=bearer(ADMIN_KEY))
    assert reply.status_code == 403
    assert "--admin-key" in reply.json()["error"]["message"]
    assert locked.http.post(path).status_code == 401
    assert locked.http.post(path, headers=bearer(KEY)).status_code == 403
    for spelling in (f"{path}/", f"{path}%0A"):
        reply = locked.http.post(spelling, headers=bearer(KEY), follow_redirects=True)
        assert reply.status_code in (403, 404, 405)  # 405: a name for GET /v1/models/{id}
    assert locked.http.get("/health").status_code == 200


def test_the_admin_service_takes_only_the_admin_key(locked, pem):
    def adapters(key):
        with Client(locked.address, api_key=key, tls_ca=pem.ca) as client:
            return client.adapters()

    assert adapters(ADMIN_KEY) == []
    for key in (None, KEY):
        with pytest.raises(cv.PermissionDeniedError, match="needs the admin key"):
            adapters(key)


def test_load_takes_no_other_model(locked):
    reply = locked.http.post(LOAD, json={"model_dir": "other"}, headers=bearer(ADMIN_KEY))
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "model_dir")


class Loader:
    def __init__(self):
        self.model_dir, self.parts = DEMO, []

    def __call__(self):
        engine = Engine(Settings(model_dir=self.model_dir, backend="torch", device="cpu"))
        stages = engine._stages
        self.parts += map(weakref.ref, (engine, engine.voices, stages.backend, stages.renderer))
        heap.freeze()
        return engine


@pytest.fixture
def loader():
    return Loader()


@pytest.fixture
def owner(loader):
    """A server with an engine of its own."""
    server = Server("127.0.0.1", 0, 0, access=Access(admin_key=ADMIN_KEY))
    try:
        server.serve(loader(), loader)
        yield server
    finally:
        server.stop()
        heap.release()


def readiness(server):
    with grpc.insecure_channel(server.address) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    over_http = httpx.get(f"http://{server.http_address}/health")
    return reply.status == reply.SERVING, over_http.status_code


def test_unloading_frees_the_engine_and_loading_brings_it_back(owner, loader, tmp_path):
    url = f"ws://{owner.http_address}/v1/audio/conversation"

    def post(path, **body):
        target = f"http://{owner.http_address}{path}"
        return httpx.post(target, json=body or None, headers=bearer(ADMIN_KEY), timeout=300)

    with Client(owner.address) as client, connect(url) as old_socket:
        before = client.synthesize("Yes.", seed=1, **BRIEF)
        assert say(old_socket)["type"] == "finished"
        playing = client.stream(f"{SENTENCE} " * 1000)
        next(playing)

        assert [post(UNLOAD).json() for _ in range(2)] == [{"status": "unloaded"}] * 2
        assert [part() for part in loader.parts] == [None] * 4
        assert readiness(owner) == (False, 503)
        assert not owner.has_dead_engine
        with pytest.raises(cv.UnavailableError):
            list(playing)
        with pytest.raises(cv.UnavailableError, match="unloaded"):
            client.synthesize("Yes.")
        reply = post("/v1/audio/speech", input="Yes.")
        assert (reply.status_code, "unloaded" in reply.text) == (503, True)
        assert "unloaded" in say(old_socket)["error"]["message"]
        with connect(url) as socket:
            assert "unloaded" in json.loads(socket.recv())["error"]["message"]

        loader.model_dir = tmp_path / "moved"
        assert "does not exist" in post(LOAD).json()["error"]["message"]
        assert readiness(owner) == (False, 503)

        loader.model_dir = DEMO
        assert [post(LOAD).json() for _ in range(2)] == [{"status": "loaded"}] * 2
        assert len(loader.parts) == 8
        assert readiness(owner) == (True, 200)
        assert client.synthesize("Yes.", seed=1, **BRIEF).data == before.data
        assert say(old_socket)["type"] == "finished"
