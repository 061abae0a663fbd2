"""Which files a lookup and a listing read."""

import pytest

from cosyvoice_vllm.core.errors import VoiceNotFoundError
from cosyvoice_vllm.voices import VoiceStore, voice_file
from tests.voices.demo import library
from tests.voices.writer import entry


@pytest.fixture
def store(tmp_path):
    store = VoiceStore(tmp_path)
    store.write([entry(f"voice {index}") for index in range(40)])
    return store


@pytest.fixture
def opened(monkeypatch):
    paths, open_file = [], voice_file._open
    monkeypatch.setattr(voice_file, "_open", lambda path: paths.append(path) or open_file(path))
    return paths


def test_an_unknown_name_reads_only_the_files_that_it_suggests(store, opened):
    with pytest.raises(VoiceNotFoundError, match=r"'slt'.* and 33 more"):
        library(store.folder).get("typo")
    assert len(opened) == 10


def test_a_listing_reads_what_has_changed_and_finds_one_damaged_byte(store, opened, caplog):
    assert len(store.list()) == len(opened) == 40
    data = bytearray((path := opened[0]).read_bytes())
    data[data.index(b"arrays.safetensors") + 500] ^= 1
    path.unlink()
    path.write_bytes(data)
    assert len(store.list()) == 39 and opened[40:] == [path]
    assert f"{path} is damaged" in caplog.text
