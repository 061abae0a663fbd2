"""Files that are damaged, or that belong to CosyVoice2."""

import os
import shutil

import pytest
import torch

from cosyvoice_vllm import CosyVoiceError, ModelFolderError, Synthesizer, VoiceStoreError
from cosyvoice_vllm.checkpoint.families import COSYVOICE2
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.engine.loading import load_tokenizer, load_voices
from tests.paths import DEMO
from tests.tiny import tiny_cosyvoice3
from tests.voices.demo import NAMES, prompt_files, saved
from tests.voices.test_spk2info import UPSTREAM


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("llm.pt", DEMO / "llm.pt"),
        ("flow.pt", DEMO / "flow.pt"),
        ("hift.pt", DEMO / "hift.pt"),
        ("cosyvoice3.yaml", DEMO / "cosyvoice2.yaml"),
        ("speech_tokenizer_v3.onnx", DEMO / "campplus.onnx"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_file_of_another_kind_is_named(linked, name, source):
    (linked / name).unlink()
    shutil.copy(source, linked / name)
    with pytest.raises(ModelFolderError, match=name) as caught:
        Synthesizer(linked, backend="torch", device="cpu", memory_gib=1)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "name",
    [
        *("cosyvoice3.yaml", "llm.pt", "flow.pt", "hift.pt"),
        *("speech_tokenizer_v3.onnx", "campplus.onnx"),
    ],
)
@pytest.mark.parametrize("damage", ["missing", "cut"])
def test_a_missing_or_cut_file_is_named(linked, name, damage):
    data = (linked / name).read_bytes()
    (linked / name).unlink()
    if damage == "cut":
        (linked / name).write_bytes(data[: len(data) // 2])
    with pytest.raises(CosyVoiceError, match=name) as caught:
        Synthesizer(linked, backend="torch", device="cpu", memory_gib=1)
    assert "\n" not in str(caught.value)


def test_cosyvoice2s_speech_tokenizer_is_known_under_the_others_name(linked):
    (file := linked / "speech_tokenizer_v3.onnx").unlink()
    file.write_bytes(b"sparse")
    os.truncate(file, COSYVOICE2.tokenizer_bytes)
    with pytest.raises(ModelFolderError, match=r"v3\.onnx is CosyVoice2's"):
        open_folder(linked)


def test_a_missing_lm_file_is_named():
    with pytest.raises(ModelFolderError, match=r"lacks llm\.rl\.pt"):
        open_folder(tiny_cosyvoice3(), "llm.rl.pt")


def test_stored_voices_are_rebuilt_from_their_clips_and_their_files_stay(demo, tmp_path):
    second = load_voices(demo, tmp_path)
    second.add("cloned", *prompt_files())
    second.import_spk2info(saved({"imported": UPSTREAM}))
    files = {path: path.read_bytes() for path in tmp_path.glob("*.voice")}

    third = load_voices(open_folder(tiny_cosyvoice3()), tmp_path)
    assert third.get("cloned").key == third.from_clip(*prompt_files()).key
    assert third.get("cloned").key != second.get("cloned").key
    with pytest.raises(VoiceStoreError, match=r"'imported' .* no clip to be rebuilt from"):
        third.get("imported")
    assert {path: path.read_bytes() for path in tmp_path.glob("*.voice")} == files


@pytest.mark.parametrize("as_ids", [True, False])
@pytest.mark.parametrize(
    ("transcript", "keeps_prompt"),
    [
        ("You are a helpful assistant.<|endofprompt|>Hello there.", False),
        ("You are a helpful assistant. Be calm.<|endofprompt|>", False),
        ("Hello there.", True),
        ("Be calm.<|endofprompt|>", True),
    ],
)
def test_cosyvoice2_knows_cosyvoice3s_entries_by_their_system_prompt(
    demo, tmp_path, transcript, keeps_prompt, as_ids
):
    ids = torch.tensor([load_tokenizer(demo).encode(transcript, control=True)])
    voices = load_voices(demo, tmp_path)
    entry = {**UPSTREAM, "prompt_text": ids if as_ids else transcript}
    [info] = voices.import_spk2info(saved({"theirs": entry}))
    assert voices.get("theirs").has_prompt == keeps_prompt
    assert any("another generation's" in warning for warning in info.warnings) != keeps_prompt


def test_cosyvoice2s_spk2info_gives_speakers_and_a_warning(linked, caplog):
    shutil.copy(DEMO / "spk2info.pt", linked)
    voices = load_voices(open_folder(linked), None)
    assert [info.name for info in voices.list()] == ["default", "british", "male", *NAMES]
    assert voices.get(None).has_prompt
    for name in NAMES:
        assert not voices.get(name).has_prompt
        assert "another generation's" in voices.get(name).warnings[0]
    assert "spk2info.pt" in caplog.text
