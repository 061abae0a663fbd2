"""Tests on one real Ray cluster. Only test_cluster.py runs them, inside its network namespace."""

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
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import ray
import yaml
from ray import serve

from cosyvoice_vllm import (
    AudioChunk,
    AuthenticationError,
    ConfigurationError,
    Speech,
    UnavailableError,
    VoiceNotFoundError,
)
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.cluster import EngineActor, build_app
from cosyvoice_vllm.cluster.pool import Pool
from tests.batch.folders import COMMAND, ON_CPU, WHOLE_SEGMENT, entries, pcm
from tests.paths import DEMO, ROOT
from tests.server.access.keys import KEY
from tests.waiting import wait_until

OPENING = f"{WHOLE_SEGMENT} And "
SETTINGS = {"model_dir": str(DEMO), "backend": "torch", "device": "cpu", "memory_gib": 1}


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
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:  # for socket names
        context = ray.init(
            "local",
            num_cpus=3,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=2**27,
            _node_ip_address="127.0.0.1",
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
        ({}, "has no GPU"),
        ({"model": "x"}, "not an argument"),
        ({"num_replicas": 0}, "1 or more"),
        ({"api_key_file": None}, "cannot be read"),
        ({"api_key_file": os.devnull}, "holds no key"),
    ],
)
def test_an_application_that_cannot_run_is_refused(args, cause):
    with pytest.raises(ConfigurationError, match=cause):
        build_app(args)


@pytest.fixture(scope="module")
def served(address, tmp_path_factory):
    """The shipped configuration, with two replicas of the demo model."""
    folder = tmp_path_factory.mktemp("serve")
    config = yaml.safe_load((ROOT / "server" / "ray-serve.yaml").read_text())
    args = {**SETTINGS, "voice_dir": str(folder / "voices"), "num_replicas": 2}
    (folder / "keys").write_text(f"{KEY}\nanother\n")
    config["applications"][0]["args"] = {**args, "api_key_file": str(folder / "keys")}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    command = [Path(sys.executable).with_name("serve"), "run", "--non-blocking"]
    subprocess.run([*command, "--address", address, folder / "config.yaml"], check=True)
    while (app := serve.status().applications["cosyvoice"]).status != "RUNNING":
        assert app.status in ("NOT_STARTED", "DEPLOYING"), app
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
