"""The package as a user installs it, outside the checkout."""

import os
import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import soundfile

from tests.listening import SENTENCES, error_rate, transcribe
from tests.paths import DEMO, ROOT

UV = Path(sys.executable).with_name("uv")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

pytestmark = pytest.mark.skipif(not UV.exists(), reason="needs the uv that `make install` brings")


def call(*line, cwd):
    return subprocess.run(
        line, cwd=cwd, env=ENVIRONMENT, check=True, capture_output=True, text=True
    )


def install(folder, *requirement):
    call(UV, "venv", "--python", sys.executable, "env", cwd=folder)
    call(UV, "pip", "install", "--python", "env/bin/python", *requirement, cwd=folder)
    return folder / "env" / "bin"


def assert_speaks(scripts, *flags, cwd):
    call(scripts / "cosyvoice-say", SENTENCES[5], "-o", "out.wav", "--seed", "0", *flags, cwd=cwd)
    heard = transcribe(*soundfile.read(cwd / "out.wav", dtype="float32"))
    assert error_rate(SENTENCES[5], heard) < 0.25


def test_the_base_install_from_a_git_url_is_a_client_without_torch(server, tmp_path):
    scripts = install(tmp_path, f"git+{ROOT.as_uri()}")
    installed = call(UV, "pip", "freeze", "--python", scripts / "python", cwd=tmp_path).stdout
    assert "grpcio==" in installed
    assert "torch" not in installed
    assert_speaks(scripts, "--server", server.address, cwd=tmp_path)
    for command in (["cosyvoice-serve", "--port", "0"], ["cosyvoice-narrate", "a.md", "--dry-run"]):
        with pytest.raises(subprocess.CalledProcessError) as caught:
            call(scripts / command[0], *command[1:], cwd=tmp_path)
        assert "with the extra" in caught.value.stderr


def test_the_extra_text_narrates_without_torch(server, tmp_path):
    scripts = install(tmp_path, f"{ROOT}[text]")
    installed = call(UV, "pip", "freeze", "--python", scripts / "python", cwd=tmp_path).stdout
    assert "torch" not in installed
    (tmp_path / "a.md").write_text("The café took $5.", "utf-8")
    (tmp_path / "list.txt").write_text("café = kaffay", "cp1252")
    flags = ["--pronunciations", "list.txt", "--input-encoding", "cp1252"]
    said = "The kaffay took five dollars."
    for command, text, expected in [
        ("cosyvoice-say", "The café took $5.", said),
        ("cosyvoice-narrate", "a.md", said),
        ("cosyvoice-batch", "a.md", "000001"),
    ]:
        result = call(scripts / command, text, "--dry-run", *flags, cwd=tmp_path)
        assert (expected in result.stdout, result.stderr) == (True, "")
    flags += ["--server", server.address, "--subtitles", "a.srt"]
    call(scripts / "cosyvoice-narrate", "a.md", "-o", "a.m4b", *flags, cwd=tmp_path)
    assert (tmp_path / "a.srt").read_text("utf-8").endswith("\nThe café took $5.\n\n")


def test_the_wheel_speaks_in_the_voice_that_it_ships_and_without_torchaudio(tmp_path):
    call(UV, "build", "--wheel", "--out-dir", tmp_path, ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    folders = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {name for name in folders if not name.endswith(".dist-info")} == {"cosyvoice_vllm"}

    # The heavy dependencies are borrowed. A path added this way does not bring the checkout along.
    scripts = install(tmp_path, "--no-deps", wheel)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    (packages / "torchaudio.py").write_text("raise OSError('torchaudio does not load')")
    model = shutil.copytree(DEMO, tmp_path / "model", ignore=shutil.ignore_patterns("spk2info.pt"))
    flags = ["--model-dir", model, "--backend", "torch", "--mode", "cross_lingual"]
    assert_speaks(scripts, *flags, cwd=tmp_path)
