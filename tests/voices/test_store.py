import io
import json
import random
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from cosyvoice_vllm.core.errors import InvalidRequestError, VoiceNotFoundError, VoiceStoreError
from cosyvoice_vllm.core.info import VoiceInfo
from cosyvoice_vllm.voices import MelSettings, VoiceStore
from tests.audio.recordings import damage
from tests.paths import ROOT
from tests.voices.demo import library
from tests.voices.writer import entry

# Written by the first release. Never regenerate it: users' folders hold the same bytes.
FORMAT_1 = Path(__file__).parent / "format_1"


def names(store):
    return [info.name for info in store.list()]


def writer(*arguments):
    command = [sys.executable, "-m", "tests.voices.writer", *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=ROOT, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )


@pytest.fixture
def store(tmp_path):
    return VoiceStore(tmp_path / "voices")


def only_file(store):
    [path] = store.folder.glob("*.voice")
    return path


def edit_header(path, **fields):
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, json.dumps(json.loads(data) | fields) if "json" in name else data)


def test_format_1_still_opens():
    assert VoiceStore(FORMAT_1).list() == [
        VoiceInfo("Zoë/早", "store", "The morning", 0.8),
        VoiceInfo("imported", "store", "", 0.08),
    ]
    voices = library(FORMAT_1)
    imported = voices.get("imported")
    assert (imported.tokens.tolist(), imported.transcript_ids) == ([5, 6560], (7, 8))
    assert imported.embedding.tolist() == list(range(192))
    assert imported.mel.tolist() == [[-2] * 80] * 4
    rebuilt = library(FORMAT_1, mel=MelSettings(fmax=7000)).get("Zoë/早")
    assert rebuilt.tokens.tolist() == voices.get("Zoë/早").tokens.tolist()


def test_names_are_never_paths(store, tmp_path):
    chosen = ["../x", str(tmp_path / "y"), ".", "..", "a\\b", "CON", "Ann", "ann", "小" * 128]
    store.write([entry(name, number) for number, name in enumerate(chosen)])
    assert names(store) == sorted(chosen)
    assert [store.read(name).voice.embedding[0] for name in chosen] == list(range(len(chosen)))
    assert list(tmp_path.iterdir()) == [store.folder]
    assert len({path.name.lower() for path in store.folder.glob("*.voice")}) == len(chosen)
    for name in chosen:
        store.remove(name)
    assert store.list() == []


def test_both_spellings_of_an_accent_are_one_name(store):
    store.write([entry("Zo\u00eb")])
    assert store.read("Zoe\u0308").name == "Zo\u00eb"


@pytest.mark.parametrize(
    "name", ["", " a", "a\n", "a\0b", "\x1b[2J", "\ud800", "a" * 129], ids=repr
)
def test_bad_names_are_refused_and_never_found(store, name):
    with pytest.raises(InvalidRequestError, match="name"):
        store.write([entry(name)])
    with pytest.raises(VoiceNotFoundError):
        store.read(name)


def test_reading_does_not_create_the_folder(store):
    assert store.list() == []
    with pytest.raises(VoiceNotFoundError):
        store.remove("a")
    assert not store.folder.exists()


def test_a_folder_that_cannot_be_one(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(VoiceStoreError, match="not a folder"):
        VoiceStore(tmp_path / "file")
    with pytest.raises(VoiceStoreError, match="cannot be written"):
        VoiceStore(tmp_path / "file" / "inside").write([entry("a")])


def test_a_newer_format_is_explained_and_left_alone(store, caplog):
    store.write([entry("a")])
    path = only_file(store)
    edit_header(path, format=2, transcript={"laid": "out differently"})
    before = path.read_bytes()
    for action in (store.read, store.remove, lambda name: store.write([entry(name)], replace=True)):
        with pytest.raises(VoiceStoreError, match=r"format 2.*upgrade"):
            action("a")
    assert store.list() == []
    assert "format 2" in caplog.text
    assert path.read_bytes() == before


def test_unknown_fields_are_ignored(store):
    store.write([entry("a")])
    edit_header(only_file(store), language="en")
    assert store.read("a").name == "a"


@pytest.mark.parametrize(
    "field", ["format", "name", "model_key", "transcript", "transcript_ids", "num_tokens"]
)
@pytest.mark.parametrize("value", [None, -1, [[]], "\ud800"], ids=repr)
def test_a_wrong_field_is_damage(store, field, value):
    store.write([entry("a")])
    edit_header(only_file(store), **{field: value})
    with pytest.raises(VoiceStoreError, match="damaged"):
        store.read("a")


def test_a_damaged_file_hides_no_other_and_can_be_replaced_or_removed(store, caplog):
    store.write([entry("a")])
    path = only_file(store)
    store.write([entry("b")])
    path.write_bytes(b"damaged")
    assert names(store) == ["b"]
    assert path.name in caplog.text
    store.write([entry("a")], replace=True)
    assert names(store) == ["a", "b"]
    path.write_bytes(b"")
    store.remove("a")
    assert not path.exists()


def test_a_renamed_file_is_told_its_proper_name(store, caplog):
    store.write([entry("a")])
    path = only_file(store)
    path.rename(store.folder / "a.voice")
    assert store.list() == []
    assert f"must be named {path.name}" in caplog.text


def test_damage_never_changes_a_voice_unnoticed(store):
    original = entry("a", 3)
    store.write([original])
    path, generator = only_file(store), random.Random(0)
    data, num_refused = path.read_bytes(), 0
    for _ in range(400):
        path.write_bytes(damage(data, generator))
        assert names(store) in ([], ["a"])
        try:
            stored = store.read("a")
        except VoiceStoreError:
            num_refused += 1
        else:
            assert (stored.voice.key, stored.clip) == (original.voice.key, original.clip)
    assert num_refused


def test_a_kill_during_a_write_leaves_the_store_whole(store):
    store.write([entry("a", 1)])
    with writer("stall", store.folder) as process:
        message = process.stdout.readline()
        process.kill()
    assert (message, process.returncode) == ("half written\n", -signal.SIGKILL)
    [leftover] = store.folder.glob(".*.tmp")
    assert names(store) == ["a"]
    assert store.read("a").voice.key == entry("a", 1).voice.key

    store.write([entry("a", 3)], replace=True)
    assert store.read("a").voice.key == entry("a", 3).voice.key
    assert not leftover.exists()


def test_two_processes_write_while_a_third_reads(store):
    store.write([entry("shared")])
    with writer("race", store.folder, 1) as first, writer("race", store.folder, 2) as second:
        for process in (first, second):
            assert process.stdout.readline() == "ready\n"
        for process in (first, second):
            process.stdin.close()
        while first.poll() is None or second.poll() is None:
            voice = store.read("shared").voice
            assert np.all(voice.mel == voice.embedding[0])
        won = {1: first.stdout.read().split(), 2: second.stdout.read().split()}
    assert (first.returncode, second.returncode) == (0, 0)
    assert sorted([*won[1], *won[2], "shared"]) == names(store)
    assert len(store.list()) == 31
    for number, winnings in won.items():
        assert all(store.read(name).voice.embedding[0] == number for name in winnings)
