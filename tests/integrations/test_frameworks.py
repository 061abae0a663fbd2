"""Runs in_frameworks.py in an environment that has Pipecat and LiveKit Agents, and no torch."""

import os
import re
import subprocess
import sys
import tomllib

import pytest
import soundfile

from tests.listening import error_rate, transcribe
from tests.paths import ROOT
from tests.test_packaging import UV, call, install

pytestmark = pytest.mark.skipif(not UV.exists(), reason="needs the uv that `make install` brings")


NEWEST_PIPECAT = "1.19.0"
# The tests of where the plug-in meets Pipecat's own handling of a turn.
TURNS = "streamed_reply or llm_waits or nothing_to_speak or no_longer or fixed_texts"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    requirements = ROOT / "requirements" / "integrations.txt"
    return install(tmp_path_factory.mktemp("agents"), "--no-deps", "-r", requirements) / "python"


def run_tests(python, folder, *flags):
    """Packages in `folder` come before the environment's own."""
    # No variable reaches the frameworks that could name a cloud service.
    kept = "PATH", "HOME", "TMPDIR", "OMP_NUM_THREADS", "COSYVOICE_CACHE_DIR"
    environment = {name: os.environ[name] for name in kept if name in os.environ}
    environment |= {"PYTHONPATH": f"{ROOT}:{folder}", "SERVER_PYTHON": sys.executable}
    environment |= {"ORT_DISABLE_TELEMETRY": "1"}
    tests = ROOT / "tests" / "integrations" / "in_frameworks.py"
    plug_ins = ["--noconftest", "-p", "no:cacheprovider", "-p", "tests.integrations.loopback"]
    line = [python, "-m", "pytest", *plug_ins, *flags, tests]
    subprocess.run(line, cwd=folder, env=environment, check=True)


def test_the_plug_ins_in_their_frameworks(python, tmp_path):
    run_tests(python, tmp_path)

    for name in ("pipecat", "livekit"):  # what the examples played, against their history
        heard = transcribe(*soundfile.read(tmp_path / f"{name}.wav", dtype="float32"))
        assert error_rate((tmp_path / f"{name}.txt").read_text(), heard) <= 0.5


def test_the_plug_in_in_the_newest_pipecat(python, tmp_path):
    """Pipecat alone is replaced. Nothing here resamples, so its new resampler can be left out."""
    line = [UV, "pip", "install", "--python", python, "--no-deps", "--target", tmp_path]
    call(*line, f"pipecat-ai=={NEWEST_PIPECAT}", cwd=tmp_path)
    (tmp_path / "pipecat_resampler.py").write_text("Resampler = StreamResampler = None")
    run_tests(python, tmp_path, "-k", f"({TURNS}) and not LiveKitAgent")


def test_the_extras_allow_no_later_series_than_is_tested():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    pins = (ROOT / "requirements" / "integrations.txt").read_text()
    (livekit,) = re.findall("livekit-agents==(.*)", pins)
    for extra, tested in (("pipecat", NEWEST_PIPECAT), ("livekit", livekit)):
        major, minor, _ = tested.split(".")
        assert extras[extra][0].endswith(f",<{major}.{int(minor) + 1}")
