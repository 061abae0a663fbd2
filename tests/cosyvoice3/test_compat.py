"""Upstream's CosyVoice3 class, called as in upstream's examples."""

import pytest

from cosyvoice_vllm import AutoModel, CosyVoice3, ModelFolderError
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.engine.loading import load_voices
from tests.compat.test_cosyvoice2 import heard
from tests.paths import DEMO
from tests.speech_checks import CLIP_PATH, TRANSCRIPT

SYSTEM, END = "You are a helpful assistant.", "<|endofprompt|>"
TEXT = "So good."


@pytest.fixture
def model(linked):
    arguments = {"load_trt": False, "load_vllm": False, "fp16": False, "trt_concurrent": 1}
    with AutoModel(model_dir=str(linked), **arguments, device="cpu", memory_gib=1) as model:
        yield model


def test_prompts_as_upstream_writes_them_give_the_audio_of_bare_ones(model):
    assert type(model) is CosyVoice3
    for method, bare, written in (
        (model.inference_zero_shot, (TEXT, TRANSCRIPT), (TEXT, SYSTEM + END + TRANSCRIPT)),
        (model.inference_cross_lingual, (TEXT,), (SYSTEM + END + TEXT,)),
        (model.inference_instruct2, (TEXT, "Be calm."), (TEXT, f"{SYSTEM} Be calm.{END}")),
    ):
        samples = heard(method(*bare, str(CLIP_PATH)))
        assert samples.std() > 0.01
        assert heard(method(*written, str(CLIP_PATH))).tolist() == samples.tolist()


def test_saved_voices_are_known_as_this_generations(model, linked, tmp_path):
    transcripts = {"bare": TRANSCRIPT, "written": SYSTEM + END + TRANSCRIPT, "without": ""}
    for name, transcript in transcripts.items():
        model.add_zero_shot_spk(transcript, CLIP_PATH, name)
    model.save_spkinfo()
    voices = load_voices(open_folder(linked), None)
    assert {voices.get(name).key for name in transcripts} == {
        voices.from_clip(CLIP_PATH.read_bytes(), TRANSCRIPT).key
    }
    assert voices.get("bare").transcript_ids == voices.get("written").transcript_ids
    second = load_voices(open_folder(DEMO), tmp_path / "voices")
    imported = second.import_spk2info((linked / "spk2info.pt").read_bytes())
    assert [info.warnings[0].count("another generation's") for info in imported] == [1, 1, 1]


def test_the_class_refuses_cosyvoice2():
    with pytest.raises(ModelFolderError, match=r"cosyvoice3\.yaml"):
        CosyVoice3(DEMO)
