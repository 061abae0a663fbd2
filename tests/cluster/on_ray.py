"""Tests on one real Ray cluster. Only test_cluster.py runs them, inside its network namespace.

For Ray Serve a second node joins from another namespace, which can reach only this one.
"""

import asyncio
import os
import queue
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import openai
import pytest
import ray
import yaml
from ray import serve
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from cosyvoice_vllm import (
    AudioChunk,
    AuthenticationError,
    ConfigurationError,
    CosyVoiceError,
    Speech,
    UnavailableError,
    VoiceNotFoundError,
)
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.cluster import EngineActor, build_app
from cosyvoice_vllm.cluster.pool import Pool
from tests.batch.folders import COMMAND, ON_CPU, WHOLE_SEGMENT, entries, pcm
from tests.paths import DEMO, ROOT
from tests.server.access.keys import KEY, bearer, say
from tests.waiting import wait_until

OPENING = f"{WHOLE_SEGMENT} And "
HEAD = "10.77.0.1"
WORKER = "10.77.0.2"
CALLERS = '[north]\nkeys = ["north-key"]\n[south]\nkeys = ["south-key"]\n'
OPEN = {"allow_anonymous": True}
SETTINGS = {"model_dir": str(DEMO), "backend": "torch", "device": "cpu", "memory_gib": 1}


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


@pytest.fixture(scope="module", autouse=True)
def address():
    is_isolated = (
        [name for _, name in socket.if_nameindex()] == ["lo"]
        and (Path.home() / "ray_bootstrap_config.yaml").exists()
        and os.environ.get("RAY_USAGE_STATS_ENABLED") == "0"
        and os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") == "0"
    )
    if not is_isolated:
        pytest.fail("run tests/cluster/test_cluster.py, which isolates Ray")
    shell(f"ip address add {HEAD}/32 dev lo")  # the link to the worker dies with the worker
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:  # for socket names
        context = ray.init(
            "local",
            num_cpus=3,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=2**27,
            _node_ip_address=HEAD,
            _temp_dir=short,
        )
        yield context.address_info["gcs_address"]
        ray.shutdown()


def test_a_batch_completes_though_one_of_two_actors_is_killed(address, tmp_path):
    ids = [f"row{number}" for number in range(10)]
    rows = [f"{row_id},Good morning.," for row_id in ids]
    (tmp_path / "list.csv").write_text("\n".join(["id,text,voice", *rows, "bad,Hello.,nobody"]))
    out, log = tmp_path / "out", tmp_path / "log"
    flags = ["--out-dir", out, "--ray", address, "--actors", "2", "--concurrency", "4", *ON_CPU]
    with (
        log.open("w") as stderr,
        subprocess.Popen([*COMMAND, tmp_path / "list.csv", *flags], stderr=stderr) as process,
    ):
        try:
            while not entries(out):
                assert process.poll() is None
                time.sleep(0.05)
            os.kill(int(re.search(r"is ready: process (\d+)", log.read_text())[1]), signal.SIGKILL)
            status = process.wait()
        finally:
            process.kill()
            print(log.read_text())
    assert "Starting 2 engines" in log.read_text()
    assert "was lost" in log.read_text()
    *good, bad = entries(out)
    assert [(entry["id"], entry["status"]) for entry in good] == [(name, "done") for name in ids]
    assert all(len(pcm(out / e["audio"])) == round(e["seconds"] * 48000) > 0 for e in good)
    assert status == 1
    assert bad["error"].startswith("there is no voice 'nobody'")


def test_an_engine_that_cannot_load_is_not_restarted_forever(tmp_path):
    actor = EngineActor.options(num_gpus=0, max_restarts=-1).remote(tmp_path)
    with pytest.raises(UnavailableError, match=r"No engine is left.*ModelFolderError"):
        asyncio.run(Pool([actor]).start())


def test_the_actor_has_the_synthesizers_calls():
    actor = EngineActor.options(num_gpus=0).remote(**SETTINGS)
    rollouts = ray.get([actor.synthesize.remote("Hi.", output="tokens", seed=s) for s in (1, 1, 2)])
    assert rollouts[0].tokens == rollouts[1].tokens != rollouts[2].tokens
    events = [ray.get(event) for event in actor.stream.remote("Hi.", output="tokens", seed=1)]
    assert Speech.from_events(events).tokens == rollouts[0].tokens
    speech = ray.get(actor.decode.remote(rollouts[0].tokens))
    assert speech.seconds == len(rollouts[0].tokens[0]) / 25
    with pytest.raises(VoiceNotFoundError):
        ray.get(actor.synthesize.remote("Hi.", voice="nobody"))


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (OPEN, "has no GPU"),
        ({"model": "x"}, "not an argument"),
        ({**OPEN, "num_replicas": 0}, "1 or more"),
        ({}, "without a key"),
        ({"allow_anonymous": "false"}, "without a key"),
        ({"callers_file": os.devnull}, "names no caller"),
        ({"api_key_file": None}, "cannot be read"),
        ({"api_key_file": os.devnull}, "holds no key"),
    ],
)
def test_an_application_that_cannot_run_is_refused(args, cause):
    with pytest.raises(ConfigurationError, match=cause):
        build_app(args)


@pytest.fixture(scope="module")
def worker(address):
    """A second node, whose only route leads to the head. Killing this process kills all of it."""
    script = f"""
        echo; read _
        ip link set lo up; ip address add {WORKER}/24 dev worker0; ip link set worker0 up
        exec {sys.executable} -m tests.cluster.worker_node {address} {WORKER} >&2
    """
    isolated = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*isolated, "sh", "-ec", script], **pipes) as process:
        try:
            process.stdout.readline()
            shell(f"ip link add name head0 type veth peer name worker0 netns {process.pid}")
            shell(f"ip link set head0 up; ip route add {WORKER} dev head0 src {HEAD}")
            process.stdin.write(b"\n")
            process.stdin.close()
            while len(ray.nodes()) < 2:
                assert process.poll() is None
                time.sleep(0.2)
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("serve")


@pytest.fixture(scope="module")
def served(address, worker, folder):
    """The shipped configuration, with a replica of the demo model on each node."""
    config = yaml.safe_load((ROOT / "server" / "ray-serve.yaml").read_text())
    args = {**SETTINGS, "voice_dir": str(folder / "voices"), "num_replicas": 2}
    (folder / "keys").write_text(f"{KEY}\nanother\n")
    (folder / "callers.toml").write_text(CALLERS)
    args["callers_file"] = str(folder / "callers.toml")
    config["applications"][0]["args"] = {**args, "api_key_file": str(folder / "keys")}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    command = [Path(sys.executable).with_name("serve"), "run", "--non-blocking"]
    subprocess.run([*command, "--address", address, folder / "config.yaml"], check=True)
    while (app := serve.status().applications["cosyvoice"]).status != "RUNNING":
        assert app.status in ("NOT_STARTED", "DEPLOYING"), app
        assert not any("failed to start" in d.message for d in app.deployments.values()), app
        time.sleep(0.2)
    while [*serve.status().proxies.values()] != ["HEALTHY"] * 2:
        time.sleep(0.2)
    with Client(f"127.0.0.1:{config['grpc_options']['port']}", timeout=120, api_key=KEY) as client:
        yield client


@pytest.mark.parametrize("key", [None, "wrong"])
def test_serve_needs_a_key_for_every_kind_of_call(served, key):
    with Client(served._address, timeout=120, api_key=key) as client:
        for call in (client.info, client.stream("Hi.").collect, client.stream(["Hi."]).collect):
            with pytest.raises(AuthenticationError):
                call()


def test_a_stream_through_serve_speaks_before_its_text_ends(served):
    pieces = queue.SimpleQueue()
    pieces.put(OPENING)
    with served.stream(iter(pieces.get, None), seed=1) as stream:
        first = next(stream)
        pieces.put("then it rained.")
        pieces.put(None)
        speech = Speech.from_events([first, *stream])
    assert isinstance(first, AudioChunk)
    assert " ".join(segment.text for segment in speech.segments).endswith("And then it rained.")
    assert 3 < speech.seconds < 15
    assert np.sqrt(np.mean(speech.samples**2)) > 0.01


def test_every_replica_sees_a_voice_come_and_go(served):
    # Serve gives each call to the less busy of two replicas, so open streams alternate.
    def open_streams(stack, count):
        for _ in range(count):
            pieces = queue.SimpleQueue()
            pieces.put(OPENING)
            stack.callback(pieces.put, None)
            stream = served.stream(iter(pieces.get, None), voice="anna", output="tokens")
            next(stack.enter_context(stream))

    def loads():
        return {served.info().num_utterances for _ in range(10)}

    clip = DEMO / "prompts" / "slt.wav"
    served.add_voice("anna", clip.read_bytes(), clip.with_suffix(".txt").read_text().strip())
    with ExitStack() as stack:
        open_streams(stack, 2)
        while 0 in loads():
            open_streams(stack, 1)
    wait_until(lambda: loads() == {0})
    served.remove_voice("anna")
    for _ in range(10):
        with pytest.raises(VoiceNotFoundError, match="no voice 'anna'"):
            served.synthesize("Hello.", voice="anna")
    with pytest.raises(VoiceNotFoundError):
        served.remove_voice("anna")


def http_client(key, node=HEAD):
    return httpx.Client(base_url=f"http://{node}:8000", headers=bearer(key), timeout=120)


def replica_logs():
    """The text of each replica's log file. The two nodes share the file system."""
    folder = Path(ray._private.worker.global_worker.node.get_logs_dir_path())
    return [path.read_text() for path in folder.glob("serve/replica_*.log")]


@pytest.mark.parametrize("node", [HEAD, WORKER])
def test_each_node_serves_the_page_openais_route_and_the_websocket(served, node):
    with http_client(None, node) as anonymous:
        assert "<title>" in anonymous.get("/").text and anonymous.get("/page/main.js").is_success
        assert anonymous.get("/health").json()["backend"] == "torch"
        assert anonymous.get("/v1/audio/voices").status_code == 401
    with openai.OpenAI(base_url=f"http://{node}:8000/v1", api_key=KEY) as sdk:
        request = {"model": "any", "input": "Yes.", "voice": "slt", "response_format": "pcm"}
        reply = sdk.audio.speech.create(**request, extra_body={"seed": 1})
    assert reply.content == served.stream("Yes.", voice="slt", seed=1).collect().data
    url = f"ws://{node}:8000/v1/audio/conversation"
    with connect(url, additional_headers=bearer(KEY), proxy=None) as socket:
        assert say(socket)["type"] == "finished"
    with pytest.raises(InvalidStatus, match="401"), connect(url, proxy=None):
        pass


def test_serve_keeps_voices_private_logs_the_caller_and_follows_the_file(served, folder):
    clip = (DEMO / "prompts" / "slt.wav").read_bytes()
    speech = {"input": "Yes.", "voice": "ann"}
    with http_client("north-key") as north, http_client("south-key", WORKER) as south:
        added = north.post("/v1/audio/voices", data={"name": "ann"}, files={"audio_sample": clip})
        assert added.is_success
        headers = {"X-Request-Id": "job-7"}
        assert north.post("/v1/audio/speech", json=speech, headers=headers).is_success
        assert "no voice 'ann'" in south.post("/v1/audio/speech", json=speech).text
        with Client(served._address, timeout=120, api_key="north-key") as native:
            assert "ann" in [voice.name for voice in native.voices()]
        assert "ann" not in [voice.name for voice in served.voices()]
        wait_until(lambda: re.search(r"caller=north .* trace=job-7", "".join(replica_logs())))
        assert "voice='ann' change=added caller=north" in "".join(replica_logs())

        (folder / "callers.toml").write_text(CALLERS.replace("south-key", "new-key"))
        wait_until(lambda: all(log.count("Read the callers") == 2 for log in replica_logs()))
        assert south.get("/v1/audio/voices").status_code == 401
    assert "north-key" not in "".join(replica_logs())


def test_when_a_node_is_killed_only_its_own_calls_fail(served, worker):
    def outcome(stream, pieces):
        pieces.put("then it rained.")
        pieces.put(None)
        try:
            *_, finished = stream
        except CosyVoiceError:
            return "failed"
        return finished.reason

    def load_on(node):
        """The utterances that are open in the replica on a node, asked of that replica itself."""
        nodes = {entry["NodeManagerAddress"]: entry["NodeID"] for entry in ray.nodes()}
        controller = serve.context._get_global_client()._controller
        (replicas,) = ray.get(controller._all_running_replicas.remote()).values()
        (replica,) = (replica for replica in replicas if replica.node_id == nodes[node])
        return ray.get(replica.get_actor_handle().get_num_ongoing_requests.remote())

    with ExitStack() as stack, ThreadPoolExecutor(6) as threads:
        calls = []
        while len(calls) < 4 or not (load_on(HEAD) and load_on(WORKER)):
            pieces = queue.SimpleQueue()
            pieces.put(OPENING)
            stream = stack.enter_context(served.stream(iter(pieces.get, None), output="tokens"))
            next(stream)
            calls.append((stream, pieces))
        expected = ["failed"] * load_on(WORKER) + ["stop"] * load_on(HEAD)
        worker.kill()
        worker.wait()
        outcomes = [threads.submit(outcome, stream, pieces) for stream, pieces in calls]
        with http_client(KEY) as http:
            for _ in range(3):
                assert served.synthesize("Yes.", output="tokens").tokens
                assert http.post("/v1/audio/speech", json={"input": "Yes."}).is_success
        assert sorted(future.result() for future in outcomes) == expected
