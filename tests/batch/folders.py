"""Running cosyvoice-batch, and reading what it wrote."""

import json
import subprocess
import sys
import wave
from pathlib import Path

from tests.paths import DEMO

# Made by release afa3331 on the stand-in engine, with --seed 5 and --sample-rate 8000.
RELEASE = Path(__file__).parent / "release_afa3331"
COMMAND = [sys.executable, "-m", "cosyvoice_vllm.cli.batch"]
ON_CPU = ["--model-dir", DEMO, "--backend", "torch", "--device", "cpu", "--memory-gib", "1"]
WHOLE_SEGMENT = "The morning train was very late again today, so all of us walked back home."


def batch(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, encoding="utf-8")


def entries(folder):
    """The whole lines of the manifest, which may be growing or not there yet."""
    path = folder / "manifest.jsonl"
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def pcm(path):
    with wave.open(str(path)) as audio:
        return audio.readframes(audio.getnframes())
