"""Signals and dying processes."""

import subprocess
import sys
from contextlib import suppress

import httpx
import psutil
import pytest

from cosyvoice_vllm import AudioChunk, EngineError, Finished, UnavailableError
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.tools.launch import launch_server
from tests.paths import DEMO
from tests.rig import footprint
from tests.server.access.keys import ADMIN_KEY, bearer
from tests.speech_checks import SENTENCE
from tests.waiting import wait_until

VLLM = ["--model-dir", str(DEMO), "--backend", "vllm", "--dtype", "float32", "--memory-gib", "6"]
ENDLESS = f"{SENTENCE} " * 2000
WATCHING = """
import multiprocessing, time
from cosyvoice_vllm.lm.vllm_backend.engine_process import EndsWithParent
child = multiprocessing.get_context("spawn").Process(
    target=exec, args=(EndsWithParent("print('up', flush=True); import time; time.sleep(300)"),)
)
child.start()
child.join()
"""


def children_of(process):
    return psutil.Process(process.pid).children(recursive=True)


def engine_process(process):
    return next((c for c in children_of(process) if "EngineCore" in "".join(c.cmdline())), None)


def assert_all_end(processes):
    def has_ended(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    assert processes
    wait_until(lambda: all(map(has_ended, processes)))


def test_killing_the_engine_process_fails_every_caller_and_the_server():
    with launch_server(VLLM) as server, Client(server.address, timeout=300) as client:
        children, url = children_of(server.process), f"http://{server.http_address}/v1/audio/speech"
        with (
            httpx.stream("POST", url, json={"input": ENDLESS}, timeout=300) as reply,
            client.conversation() as conversation,
        ):
            streams = [client.stream(ENDLESS, priority=name) for name in ("live", "live", "batch")]
            conversation.open()  # it waits for text, and has nothing in vLLM
            wait_until(lambda: client.info().num_utterances == 5)
            engine_process(server.process).kill()
            for stream in streams:
                with pytest.raises(EngineError):
                    list(stream)
            assert isinstance(next(iter(conversation))[1].error, EngineError)
            with pytest.raises(httpx.TransportError):
                reply.read()
        assert server.process.wait(60) == 1
        assert_all_end(children)


@pytest.mark.parametrize("backend", ["torch", "vllm"])
def test_sigterm_lets_a_stream_finish_and_exits_quietly(backend, request, tmp_path):
    if backend == "vllm":
        request.getfixturevalue("needs_soak")
    flags = [*VLLM, "--backend", backend, "--drain-timeout", "300"]
    with (
        (tmp_path / "log").open("w") as log,
        launch_server(flags, log) as server,
        Client(server.address, timeout=300) as client,
    ):
        children = children_of(server.process)
        stream = client.stream(SENTENCE, min_tokens=100)
        assert isinstance(next(stream), AudioChunk)
        server.process.terminate()
        *_, last = stream
        assert isinstance(last, Finished)
        assert server.process.wait(60) == 0
    if backend == "vllm":
        assert_all_end(children)
    text = (tmp_path / "log").read_text()
    assert f"request={last.request_id}" in text
    assert "Traceback" not in text
    assert "force killing" not in text


def test_a_watching_child_ends_when_its_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", WATCHING], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"up\n"
        children = children_of(parent)
        parent.kill()
    assert_all_end(children)


@pytest.mark.usefixtures("needs_soak")
@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_no_child_outlives_a_server_that_is_stopped_while_loading(stop):
    command = [sys.executable, "-m", "cosyvoice_vllm.cli.serve", "--port=0", "--http-port=off"]
    with subprocess.Popen([*command, *VLLM]) as server:
        while not any("spawn_main" in "".join(c.cmdline()) for c in children_of(server)):
            with suppress(subprocess.TimeoutExpired):
                assert server.wait(0.2) is None
        children = children_of(server)
        getattr(server, stop)()
        try:
            server.wait(60)
        finally:
            server.kill()
    assert_all_end(children)


@pytest.mark.usefixtures("needs_soak")
def test_no_child_outlives_a_killed_server():
    with launch_server(VLLM) as server:
        children = children_of(server.process)
        server.process.kill()
    assert_all_end(children)


@pytest.mark.usefixtures("needs_soak")
def test_unloading_ends_the_engine_process_and_loading_starts_another(record_property):
    with (
        launch_server([*VLLM, "--admin-key", ADMIN_KEY]) as server,
        Client(server.address, timeout=300) as client,
    ):

        def post(action):
            url = f"http://{server.http_address}/v1/models/{action}"
            httpx.post(url, headers=bearer(ADMIN_KEY), timeout=300).raise_for_status()

        before, sizes = client.synthesize(SENTENCE, seed=1, output="both"), []
        for _ in range(2):
            engine, playing = engine_process(server.process), client.stream(ENDLESS)
            next(playing)
            loaded, _ = footprint(server)
            post("unload")
            assert_all_end([engine])
            with pytest.raises(UnavailableError):
                list(playing)
            sizes.append((loaded, footprint(server)[0]))
            post("load")
            assert client.synthesize(SENTENCE, seed=1, output="both").tokens == before.tokens
        record_property("mib_loaded_and_unloaded", sizes)
        assert all(unloaded < 0.75 * loaded for loaded, unloaded in sizes)
