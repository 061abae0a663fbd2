"""The MPS daemon's life, against a script that stands in for NVIDIA's control program."""

import json
import os
from pathlib import Path

import pytest

from cosyvoice_vllm import ConfigurationError
from cosyvoice_vllm.tools.bench.mps import MpsDaemon
from tests.commands import run
from tests.paths import DEMO

CONTROL = """#!/bin/sh
read -r command
echo "$*$command" >> "$CALLS"
case "$*$command" in
  -d) [ -z "$REFUSAL" ] || { echo "$REFUSAL" >&2; exit 1; }
      echo "devices $CUDA_VISIBLE_DEVICES" > "$CUDA_MPS_LOG_DIRECTORY/control.log" ;;
  get_server_list) echo 41 ;;
  "get_client_list 41") echo "$CLIENTS" ;;
esac
"""


@pytest.fixture
def calls(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-cuda-mps-control"
    program.write_text(CONTROL)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    return lambda: (tmp_path / "calls").read_text().splitlines()


def test_a_server_that_runs_beside_the_daemon_is_an_error(calls, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setenv("CLIENTS", "Server 41 not found")
    with MpsDaemon() as daemon:
        assert "CUDA_VISIBLE_DEVICES" not in daemon.client_environment
        folder = Path(daemon.client_environment["CUDA_MPS_PIPE_DIRECTORY"])
        with pytest.raises(ConfigurationError, match=r"not run under CUDA MPS\. devices 3"):
            daemon.check_in_use()
    assert calls()[-1] == "quit"
    assert not folder.exists()


def test_a_daemon_that_does_not_start_is_not_stopped(calls, monkeypatch):
    monkeypatch.setenv("REFUSAL", "An instance is already running")
    with pytest.raises(ConfigurationError, match="-d failed: An instance"), MpsDaemon():
        pass
    assert calls() == ["-d"]


def test_the_missing_program_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigurationError, match="nvidia-cuda-mps-control"), MpsDaemon():
        pass


def test_the_benchmark_starts_its_own_server_under_the_daemon(calls, monkeypatch, tmp_path):
    monkeypatch.setenv("CLIENTS", "42\n43")
    model = "--model-dir", DEMO, "--backend", "torch", "--device", "cpu"
    load = "--decode", "--seconds", 1, "--json", tmp_path / "out.json"
    result = run("bench", "--mps", *model, *load, check=True)
    summary = json.loads((tmp_path / "out.json").read_text())
    assert calls() == ["-d", "get_server_list", "get_client_list 41", "quit"]
    assert summary["mps"]
    assert summary["results"][0]["host_gib"] > 0.1
    assert "CUDA MPS" in result.stdout
    assert "request=" not in result.stderr
