import random

import pytest
import torch

from cosyvoice_vllm.core.errors import InvalidRequestError, ModelFolderError, VoiceExistsError
from cosyvoice_vllm.voices import VoiceStore
from tests.audio.recordings import damage
from tests.paths import external
from tests.voices.demo import ONNX_FILES, library, partial_model, saved, speaker

TOKENS = torch.arange(5, dtype=torch.int32)[None]
MEL = torch.linspace(-5, 1, 800).reshape(1, 10, 80)
IDS = torch.tensor([[7, 8, 9]], dtype=torch.int32)
UPSTREAM = {
    "prompt_text": IDS,
    "prompt_text_len": torch.tensor([3]),
    "llm_prompt_speech_token": TOKENS,
    "flow_prompt_speech_token": TOKENS,
    "prompt_speech_feat": MEL,
    "llm_embedding": torch.ones(1, 192),
    "flow_embedding": torch.ones(1, 192),
}
THIRD_PARTY = {
    "prompt_text": "你好",
    "prompt_text_token": IDS,
    "speech_token": TOKENS,
    "speech_feat": MEL,
    "name": None,
    "spk_id": "001",
    **speaker(),
}
ALL_FORMS = {"speaker": speaker(), "upstream": UPSTREAM, "third": THIRD_PARTY}


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("place", ["model", "store"])
def test_all_three_forms(tmp_path, place, is_zip):
    data = saved(ALL_FORMS, _use_new_zipfile_serialization=is_zip)
    if place == "model":
        (tmp_path / "spk2info.pt").write_bytes(data)
        voices = library(model_dir=tmp_path)
    else:
        infos = library(tmp_path).import_spk2info(data)
        assert [info.prompt_seconds for info in infos] == [0, 0.2, 0.2]
        voices = library(tmp_path)

    plain, upstream, third = map(voices.get, ALL_FORMS)
    assert (plain.tokens.shape, plain.mel.shape, plain.warnings) == ((0,), (0, 80), ())
    assert plain.embedding.tolist() == [1] * 192
    assert (upstream.transcript, upstream.transcript_ids) == ("", (7, 8, 9))
    assert (third.transcript, third.transcript_ids) == ("你好", ())
    assert upstream.key == third.key
    assert third.tokens.tolist() == TOKENS[0].tolist()
    assert third.mel.tolist() == MEL[0].tolist()


def test_a_real_file_saved_from_cuda(tmp_path):
    data = external("reference/model_files/spk2info.pt").read_bytes()
    voices = library(tmp_path)
    assert len(voices.import_spk2info(data)) == 3
    assert voices.get("001").mel.shape == (174, 80)
    assert voices.get("001").transcript.startswith("希望")


def test_cosyvoice_1s_entries_become_speakers_beside_the_bundled_voice(tmp_path, caplog):
    prompt = {"speech_token": torch.ones(1, 250, dtype=torch.int32)}
    prompt["speech_feat"] = torch.ones(1, 431, 80)
    model = partial_model(tmp_path / "model", ONNX_FILES)
    (model / "spk2info.pt").write_bytes(saved({"中文女": {**speaker(2.0), **prompt}}))
    voices = library(model_dir=model)
    assert [(info.name, info.is_default) for info in voices.list()] == [
        ("default", True),
        ("british", False),
        ("male", False),
        ("中文女", False),
    ]
    assert (voices.get("中文女").embedding[0], voices.get("中文女").has_prompt) == (2, False)
    assert "made by CosyVoice 1" in caplog.text


def test_a_clone_that_upstream_saved_does_not_become_the_default(tmp_path):
    model = partial_model(tmp_path / "model", ONNX_FILES)
    before = library(model_dir=model).get(None)
    (model / "spk2info.pt").write_bytes(saved({"my_zero_shot_spk": UPSTREAM}))
    voices = library(model_dir=model)
    assert voices.get(None).key == voices.get("default").key == before.key
    assert voices.get("my_zero_shot_spk").transcript_ids == (7, 8, 9)
    assert [info.name for info in voices.list() if info.is_default] == ["default"]

    (model / "spk2info.pt").write_bytes(saved({"clone": UPSTREAM, "tuned": speaker()}))
    voices = library(model_dir=model)
    assert voices.get(None) is voices.get("tuned")


def test_half_precision_an_untrimmed_mel_and_no_transcript(tmp_path):
    entry = {"speech_token": TOKENS.long(), "speech_feat": MEL[:, :9].bfloat16(), **speaker()}
    voices = library(tmp_path)
    [info] = voices.import_spk2info(saved({7: entry}))
    assert "no transcript" in info.warnings[0]
    voice = voices.get("7")
    assert (len(voice.tokens), len(voice.mel), voice.mel.dtype) == (4, 8, "float32")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"embedding": None}, "no speaker embedding"),
        ({"embedding": torch.ones(1, 100)}, r"\[100\], not \[192\]"),
        ({"embedding": torch.ones(2, 192)}, "shape"),
        ({"embedding": torch.ones(1, 192).int()}, "floating-point"),
        ({"embedding": torch.ones(1, 192).to_sparse()}, "dense"),
        ({"embedding": torch.ones(1, 1).expand(1, 1 << 40)}, "at most"),
        ({"embedding": "text"}, "not a tensor"),
        (speaker(float("nan")), "NaN"),
        ({"speech_feat": MEL / 0}, "infinite"),
        ({"speech_feat": MEL[..., :40]}, "80"),
        ({"speech_feat": MEL[:, :3]}, "3 mel frames for 5"),
        ({"speech_feat": None}, "only one"),
        ({"speech_token": TOKENS + 6557}, "0 to 6560"),
        ({"speech_token": TOKENS - 1}, "0 to 6560"),
        ({"speech_token": TOKENS.long() + (1 << 32)}, "0 to 6560"),
        ({"speech_token": TOKENS.float()}, "integers"),
        ({"speech_token": TOKENS.repeat(1, 154), "speech_feat": MEL.repeat(1, 154, 1)}, "30 s"),
        ({"prompt_text": "", "prompt_text_token": -IDS}, "text ids"),
        ({"prompt_text": "\ud800"}, "valid text"),
    ],
)
def test_one_bad_entry_stores_nothing(tmp_path, change, reason):
    with pytest.raises(InvalidRequestError, match=f"'bad'.*{reason}"):
        library(tmp_path).import_spk2info(saved({"good": speaker(), "bad": THIRD_PARTY | change}))
    assert VoiceStore(tmp_path).list() == []


@pytest.mark.parametrize("entries", [[1], {}, {"a": 1}, {"": speaker()}, {(1, 2): speaker()}])
def test_other_contents_are_refused(tmp_path, entries):
    with pytest.raises(InvalidRequestError, match="spk2info"):
        library(tmp_path).import_spk2info(saved(entries))


@pytest.mark.parametrize("taken", ["mine", "slt"])
def test_one_taken_name_stores_nothing(tmp_path, taken):
    voices = library(tmp_path)
    voices.import_spk2info(saved({"mine": speaker()}))
    with pytest.raises(VoiceExistsError, match=taken):
        voices.import_spk2info(saved({"new": speaker(), taken: speaker(2.0)}))
    assert [info.name for info in VoiceStore(tmp_path).list()] == ["mine"]
    voices.import_spk2info(saved({"mine": speaker(3.0)}), replace=True)
    assert voices.get("mine").embedding[0] == 3


def test_a_pickle_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with pytest.raises(InvalidRequestError, match="plain tensors"):
        library(tmp_path).import_spk2info(saved({"a": Trap()}))
    assert not (tmp_path / "ran").exists()


def test_a_damaged_file_in_the_model_folder_gets_one_sentence(tmp_path):
    (tmp_path / "spk2info.pt").write_bytes(saved(ALL_FORMS)[:900])
    with pytest.raises(ModelFolderError, match=r"^\S+spk2info\.pt cannot be used: [^.\n]+$"):
        library(model_dir=tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_files_give_voices_or_our_own_error(tmp_path):
    voices, data, generator = library(tmp_path), saved(ALL_FORMS), random.Random(0)
    num_refused = 0
    for _ in range(200):
        try:
            infos = voices.import_spk2info(damage(data, generator), replace=True)
        except InvalidRequestError:
            num_refused += 1
        else:
            assert all(voices.get(info.name).embedding.shape == (192,) for info in infos)
    assert num_refused
