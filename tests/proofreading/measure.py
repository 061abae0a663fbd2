"""Measures proofreading on the demo model, for the figures in docs/proofreading.md.

    python -m tests.proofreading.measure FOLDER

FOLDER keeps the audio and every transcript, so a second run only compares them again.
"""

import hashlib
import json
import random
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

import soundfile
from rapidfuzz.distance import Levenshtein

from cosyvoice_vllm.proofreading.comparison import compare
from cosyvoice_vllm.proofreading.proofreader import Proofreader, Recording, in_packs, joined
from cosyvoice_vllm.proofreading.recogniser import Recogniser
from cosyvoice_vllm.proofreading.sounds import words_of
from tests.batch.folders import batch, entries
from tests.paths import DEMO

MODEL = "openai/whisper-small"
BOOK = Path(__file__).with_name("book.txt").read_text().splitlines()
VOICES = ("slt", "rms", "awb")
LONG_FAULTS = ("three-skipped", "ending-lost", "said-twice")
WORD_FAULTS = ("one-skipped", "one-added", "one-changed")
_SPARE_WORDS = ("table", "never", "green", "house", "very", "morning", "seven", "and", "then")


class KeptRecogniser:
    """A recogniser that keeps each transcript in a file, with the CPU time that it took."""

    def __init__(self, path):
        self.model = MODEL
        self.cpu_seconds = 0.0
        self._path = path
        self._kept = json.loads(path.read_text()) if path.exists() else {}
        self._recogniser = None

    def transcribe(self, recordings, rate, language):
        keys = [hashlib.sha256(samples.tobytes()).hexdigest() for samples in recordings]
        audio = dict(zip(keys, recordings, strict=True))
        missing = [key for key in audio if key not in self._kept]
        for start in range(0, len(missing), 8):
            new = missing[start : start + 8]
            self._recogniser = self._recogniser or Recogniser(MODEL, "cpu")
            started = time.process_time()
            texts = self._recogniser.transcribe([audio[key] for key in new], rate, language)
            share = (time.process_time() - started) / len(new)
            self._kept |= {key: (text, share) for key, text in zip(new, texts, strict=True)}
            self._path.write_text(json.dumps(self._kept, indent=0))
        self.cpu_seconds += sum(self._kept[key][1] for key in keys)
        return [self._kept[key][0] for key in keys]


def with_fault(sentence, kind, rng):
    """The sentence as a model with this fault would say it."""
    words = sentence.split()
    at = rng.randrange(len(words) - 3)
    spare = rng.choice([word for word in _SPARE_WORDS if word != words[at].lower()])
    faulty = {
        "three-skipped": words[:at] + words[at + 3 :],
        "ending-lost": words[: -max(2, len(words) // 4)],
        "said-twice": words[: at + 3] + words[at:],
        "one-skipped": words[:at] + words[at + 1 :],
        "one-added": [*words[:at], spare, *words[at:]],
        "one-changed": [*words[:at], spare, *words[at + 1 :]],
    }
    return " ".join(faulty[kind])


def row(number, text, kind="book"):
    return {"id": f"{kind}-{number}", "text": text, "voice": VOICES[number // 6 % 3]}


def planted_rows():
    rng = random.Random(0)
    kinds = (LONG_FAULTS * 2 + WORD_FAULTS) * 10
    pairs = zip(range(2, len(BOOK) + 1, 2), kinds, strict=False)
    return [row(n, with_fault(BOOK[n - 1], kind, rng), kind) for n, kind in pairs]


def run_batch(folder, rows, *flags):
    path = folder.with_suffix(".jsonl")
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags += ("--model-dir", DEMO, "--backend", "torch", "--seed", "1", "--concurrency", "32")
    batch(path, "--out-dir", folder, *flags).check_returncode()


def spoken(folder, rows):
    """Each row's audio by its id, paired with the book's own sentence of that number."""
    if len(entries(folder)) < len(rows):
        run_batch(folder, rows)
    recordings = {}
    for name in (row["id"] for row in rows):
        samples, rate = soundfile.read(folder / f"{name}.wav", dtype="float32")
        text = BOOK[int(name.rpartition("-")[2]) - 1]
        recordings[name] = Recording(text, "en", samples, rate)
    return recordings


def doubtful(recogniser, recordings):
    results = Proofreader(recogniser).check_all([*recordings.values()])
    return {name: found for name, found in zip(recordings, results, strict=True) if found}


def error_rate(recogniser, packs):
    """Spelling counts here, but case, punctuation and the way a number is written do not."""
    transcripts = recogniser.transcribe([joined(pack) for pack in packs], packs[0][0].rate, "en")
    num_errors = num_words = 0
    for pack, transcript in zip(packs, transcripts, strict=True):
        found = compare(" ".join(recording.text for recording in pack), transcript, "en")
        said = [word.letters for word in words_of(found.said, "en")]
        heard = [word.letters for word in words_of(found.heard, "en")]
        num_errors += Levenshtein.distance(said, heard)
        num_words += len(said)
    return f"{num_errors} errors in {num_words} words ({num_errors / num_words:.2%})"


def measure_book(folder, recogniser):
    rows = [row(number, text) for number, text in enumerate(BOOK, 1)]
    book = spoken(folder / "book", rows)
    doubts = doubtful(recogniser, book)
    seconds = sum(len(recording.samples) / recording.rate for recording in book.values())
    print(f"{recogniser.cpu_seconds:.0f} CPU seconds to check {seconds:.0f} s of speech")
    print(f"{len(doubts)} of {len(book)} sentences are doubtful")
    for name, found in doubts.items():
        print(f"  {name}: {found.describe()}")
    packs = list(in_packs([*book.values()]))
    print("Before:", error_rate(recogniser, packs))

    # A run would leave the other rows as they are, so it is given only the doubtful ones.
    copy = folder / "mended"
    if not copy.exists():
        shutil.copytree(folder / "book", copy)
        retried = [row for row in rows if row["id"] in doubts]
        run_batch(copy, retried, "--proofread", "--asr-model", MODEL)
    mended = dict(zip(book.values(), spoken(copy, rows).values(), strict=True))
    print("After:", error_rate(recogniser, [[mended[one] for one in pack] for pack in packs]))
    print("Still doubtful:", *(entry["id"] for entry in entries(copy) if entry["suspect"]))


def measure_faults(folder, recogniser):
    planted = spoken(folder / "planted", planted_rows())
    doubts = doubtful(recogniser, planted)
    for kind in LONG_FAULTS + WORD_FAULTS:
        names = [name for name in planted if name.startswith(kind)]
        missed = [name for name in names if name not in doubts]
        print(f"{kind}: {len(names) - len(missed)} of {len(names)} found", *missed)
    unrelated = zip(planted.items(), BOOK[::2], strict=False)
    others = {name: replace(recording, text=text) for (name, recording), text in unrelated}
    print(f"another sentence: {len(doubtful(recogniser, others))} of {len(others)} found")


if __name__ == "__main__":
    kept = KeptRecogniser(Path(sys.argv[1]) / "transcripts.json")
    measure_faults(Path(sys.argv[1]), kept)
    kept.cpu_seconds = 0.0
    measure_book(Path(sys.argv[1]), kept)
