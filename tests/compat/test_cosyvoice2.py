from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from cosyvoice_vllm import AutoModel, InvalidRequestError, VoiceNotFoundError
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.compat.saving import save_voices
from cosyvoice_vllm.engine.loading import load_voices
from tests.paths import DEMO
from tests.speech_checks import (
    CLIP_PATH,
    RATE,
    SENTENCE,
    SHORT,
    TRANSCRIPT,
    TWO_SEGMENTS,
    assert_says_the_sentence,
    assert_sounds_like_speech,
    clip_at,
)
from tests.waiting import is_idle, wait_until

TENSOR = torch.from_numpy(clip_at(16000))[None]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its folder links to the demo's files, so saving voices leaves those alone."""
    folder = tmp_path_factory.mktemp("model")
    for path in DEMO.iterdir():
        (folder / path.name).symlink_to(path)
    with AutoModel(model_dir=str(folder), device="cpu") as model:
        yield model


def heard(outputs):
    torch.manual_seed(0)
    return torch.cat([output["tts_speech"] for output in outputs], dim=1)[0].numpy()


def test_a_generator_of_text_gives_chunks_of_speech(model):
    pieces = (f"{word} " for word in SENTENCE.split())
    outputs = list(model.inference_zero_shot(pieces, TRANSCRIPT, str(CLIP_PATH), stream=True))
    assert len(outputs) > 1 and model.sample_rate == RATE
    for speech in (output["tts_speech"] for output in outputs):
        assert (speech.dtype, speech.ndim, len(speech)) == (torch.float32, 2, 1)
    assert_says_the_sentence(heard(outputs))


def test_without_streaming_each_segment_is_one_output(model):
    assert len(list(model.inference_sft(TWO_SEGMENTS, "slt"))) == 2


def test_every_method_runs_on_its_own_thread_at_once(model):
    with CLIP_PATH.open("rb") as file, ThreadPoolExecutor(6) as threads:
        calls = [
            model.inference_sft(SHORT, "awb"),
            model.inference_zero_shot(SHORT, TRANSCRIPT, prompt_speech_16k=TENSOR),
            model.inference_cross_lingual(SHORT, file),
            model.inference_instruct(SHORT, "awb", "Be calm."),
            model.inference_instruct2(SHORT, "Be calm.", CLIP_PATH, text_frontend=False),
            model.inference_vc(source_speech_16k=TENSOR[:, :16000], prompt_wav=CLIP_PATH),
        ]
        for samples in threads.map(heard, calls):
            assert_sounds_like_speech(samples)


def test_the_end_of_an_instruction_may_be_marked_or_not(model):
    bare, marked = (
        heard(model.inference_instruct2(SHORT, instruction, CLIP_PATH))
        for instruction in ("Be calm.", "Be calm.<|endofprompt|>")
    )
    assert bare.tolist() == marked.tolist()


def test_an_added_voice_speaks_like_its_clip_and_is_saved_in_upstreams_form(model):
    assert model.add_zero_shot_spk(TRANSCRIPT, CLIP_PATH, "mine") is True
    assert model.list_available_spks() == ["slt", "rms", "awb", "mine"]
    named = heard(model.inference_zero_shot(SHORT, "", "", zero_shot_spk_id="mine"))
    assert named.tolist() == heard(model.inference_zero_shot(SHORT, TRANSCRIPT, CLIP_PATH)).tolist()

    model.save_spkinfo()
    saved = torch.load(f"{model.model_dir}/spk2info.pt", weights_only=True)
    assert list(saved) == ["slt", "rms", "awb", "mine"]
    for key, tensor in saved["mine"].items():  # the demo's entry is of the same clip
        assert (tensor.shape, tensor.dtype) == (saved["rms"][key].shape, saved["rms"][key].dtype)
    assert saved["rms"].keys() - saved["mine"].keys() == {"embedding"}
    voices = load_voices(open_folder(model.model_dir), None)
    assert voices.get("mine").key == voices.from_clip(CLIP_PATH.read_bytes(), TRANSCRIPT).key
    assert voices.get("mine").transcript_ids == voices.get("rms").transcript_ids


def test_saving_over_the_default_speaker_leaves_it_the_default(tmp_path):
    for path in DEMO.iterdir():
        (tmp_path / path.name).symlink_to(path)
    folder = open_folder(tmp_path)
    clone = load_voices(folder, None).from_clip(CLIP_PATH.read_bytes(), TRANSCRIPT)
    save_voices(folder, {"slt": clone})
    voices = load_voices(folder, None)
    assert voices.get(None) is voices.get("slt") and voices.get("slt").key == clone.key


def test_leaving_the_loop_stops_the_work(model):
    outputs = model.inference_sft(f"{SENTENCE} " * 2000, "slt", stream=True)
    next(outputs)
    assert not is_idle(model._synthesizer)
    del outputs
    wait_until(lambda: is_idle(model._synthesizer))


@pytest.mark.parametrize(
    ("clip", "cause"),
    [
        (None, "Give the clip"),
        (DEMO / "missing.wav", "cannot be read"),
        (torch.zeros(2, 16000), r"shape \[2, 16000\]"),
        (torch.zeros(1, 16000), "silent"),
        (5, "not int"),
    ],
)
def test_a_bad_clip_is_refused(model, clip, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        list(model.inference_cross_lingual(SHORT, clip))


def test_bad_names_are_refused(model):
    with pytest.raises(VoiceNotFoundError):
        list(model.inference_sft(SHORT, "nobody"))
    with pytest.raises(InvalidRequestError, match="name must have"):
        model.add_zero_shot_spk(TRANSCRIPT, CLIP_PATH, "")
