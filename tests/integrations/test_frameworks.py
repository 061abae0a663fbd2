"""Runs in_frameworks.py in an environment that has Pipecat and LiveKit Agents, and no torch."""

import os
import subprocess
import sys

import pytest
import soundfile

from tests.listening import error_rate, transcribe
from tests.paths import ROOT
from tests.test_packaging import UV, install

pytestmark = pytest.mark.skipif(not UV.exists(), reason="needs the uv that `make install` brings")


def test_the_plug_ins_in_their_frameworks(tmp_path):
    scripts = install(tmp_path, "--no-deps", "-r", ROOT / "requirements" / "integrations.txt")
    # No variable reaches the frameworks that could name a cloud service.
    kept = "PATH", "HOME", "TMPDIR", "OMP_NUM_THREADS", "COSYVOICE_CACHE_DIR"
    environment = {name: os.environ[name] for name in kept if name in os.environ}
    environment |= {"PYTHONPATH": str(ROOT), "SERVER_PYTHON": sys.executable}
    environment |= {"ORT_DISABLE_TELEMETRY": "1"}
    tests = ROOT / "tests" / "integrations" / "in_frameworks.py"
    plug_ins = ["--noconftest", "-p", "no:cacheprovider", "-p", "tests.integrations.loopback"]
    line = [scripts / "python", "-m", "pytest", *plug_ins, tests]
    subprocess.run(line, cwd=tmp_path, env=environment, check=True)

    for name in ("pipecat", "livekit"):  # what the examples played, against their history
        heard = transcribe(*soundfile.read(tmp_path / f"{name}.wav", dtype="float32"))
        assert error_rate((tmp_path / f"{name}.txt").read_text(), heard) <= 0.5
