"""Measures cosyvoice-narrate without a model: `python -m tests.narration.measure HOURS FOLDER`.

A stand-in engine answers with recorded speech. The first run speaks and writes WAV. The others
find all speech kept, and so only read and join. An hour takes 400 MB in FOLDER.
"""

import os
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np

from cosyvoice_vllm.audio import read_clip, resample, to_pcm
from cosyvoice_vllm.cli import narrate
from tests.batch.stand_in import RATE, StandIn
from tests.narration.files import epub
from tests.paths import DEMO

CHAPTERS_IN_AN_HOUR = 4
PARAGRAPHS_IN_A_CHAPTER = 52
SENTENCES_IN_A_PARAGRAPH = 5
IN_FLIGHT = 64  # an hour has too few paragraphs to reach the default


def write_book(path, hours):
    sentences = (DEMO / "sentences.txt").read_text().splitlines()
    chance = random.Random(0)
    documents = {}
    for number in range(1, round(hours * CHAPTERS_IN_AN_HOUR) + 1):
        paragraphs = (
            f"<p>{' '.join(chance.sample(sentences, SENTENCES_IN_A_PARAGRAPH))}</p>"
            for _ in range(PARAGRAPHS_IN_A_CHAPTER)
        )
        documents[f"{number}.xhtml"] = f"<h1>Chapter {number}</h1>{''.join(paragraphs)}"
    path.write_bytes(epub(documents, {name: f"Chapter {name[:-6]}" for name in documents}))


def run_on_stand_in():
    clip = read_clip((DEMO / "prompts" / "rms.wav").read_bytes())
    recording = resample(clip.samples, clip.sample_rate, RATE)
    engine = StandIn()

    def recorded(text, speech):
        engine.calls.clear()
        samples = np.resize(recording, speech.finished.num_samples)
        return replace(speech, data=to_pcm(samples, speech.finished.encoding))

    engine.spoil = recorded
    with patch("cosyvoice_vllm.cli.batch_run.AsyncClient", engine):
        narrate.main()


def measure(folder, name):
    """The CPU seconds and the peak memory, in MiB, of one run."""
    start = "from tests.narration.measure import run_on_stand_in; run_on_stand_in()"
    files = [folder / "book.epub", "-o", folder / name, "--subtitles", folder / "book.srt"]
    command = [sys.executable, "-c", start, *files, f"--concurrency={IN_FLIGHT}"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(hours, folder):
    folder.mkdir(parents=True)
    write_book(folder / "book.epub", hours)
    for title, name in [("first", "book.wav"), ("again", "book.wav"), ("again", "book.m4b")]:
        seconds, memory = measure(folder, name)
        with av.open(folder / name) as audio:
            length = audio.duration / av.time_base
        share = f"{seconds:.1f} s of CPU ({seconds / length:.2%})"
        print(f"{title}, {name}: {length / 3600:.2f} h, {share}, {memory:.0f} MiB", flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]), Path(sys.argv[2]))
