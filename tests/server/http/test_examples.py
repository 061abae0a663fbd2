"""The examples in client/ that use other people's clients."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.paths import ROOT
from tests.speech_checks import SHORT, assert_sounds_like_speech, decode_file

EXAMPLES = ROOT / "client"


def test_the_openai_example_saves_speech(torch_server, tmp_path):
    command = [sys.executable, EXAMPLES / "openai_sdk.py", SHORT, tmp_path / "out.mp3"]
    subprocess.run([*command, "--address", torch_server.http_address], check=True)
    assert_sounds_like_speech(decode_file((tmp_path / "out.mp3").read_bytes()))


@pytest.mark.parametrize(("tool", "port"), [("curl", "http_address"), ("grpcurl", "address")])
def test_a_shell_example_saves_speech_or_says_why_not(torch_server, tmp_path, tool, port):
    if not (shutil.which(tool) and shutil.which("jq")):
        pytest.skip(f"needs {tool} and jq")

    def run(text):
        command = [EXAMPLES / f"{tool}.sh", text, tmp_path / "out.mp3"]
        environment = {**os.environ, "ADDRESS": getattr(torch_server, port)}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    unspoken = run("...")
    if tool == "curl":  # OpenAI's route answers it with silence
        assert unspoken.returncode == 0
    else:
        assert unspoken.returncode and "nothing to speak" in unspoken.stderr
    assert run(f'"{SHORT}"').returncode == 0
    assert_sounds_like_speech(decode_file((tmp_path / "out.mp3").read_bytes()))
