import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cosyvoice_vllm.audio import read_clip
from cosyvoice_vllm.core.errors import ConfigurationError, InvalidRequestError, ModelFolderError
from cosyvoice_vllm.voices.transcript import check_transcript
from tests.audio.recordings import FORMATS, prompt, record, tone, wav
from tests.voices.demo import NAMES, ONNX_FILES, library, partial_model, prompt_files

CLIP, TEXT = prompt_files()


@pytest.fixture(scope="module")
def voices():
    return library()


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("name", NAMES)
def test_each_format_gives_the_same_speaker_and_nearly_the_same_tokens(voices, name, kind):
    clip = read_clip(record(prompt(name), *FORMATS[kind]))
    voice = voices._frontend.make_voice(clip, prompt_files(name)[1])
    original = voices.get(name)
    likeness = {other: cosine(voice.embedding, voices.get(other).embedding) for other in NAMES}
    assert max(likeness, key=likeness.get) == name
    assert likeness[name] > 0.98
    assert len(voice.mel) == 2 * len(voice.tokens)
    assert 0 <= len(voice.tokens) - len(original.tokens) <= 1
    assert (voice.tokens[: len(original.tokens)] == original.tokens).mean() > 0.85
    assert voice.warnings == ()


def test_a_clip_is_prepared_once_for_all_who_bring_it():
    voices = library()
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: voices.from_clip(bytes(bytearray(CLIP)), TEXT), range(6)))
    assert all(voice is results[0] for voice in results)
    assert voices.from_clip(CLIP, f" {TEXT}").transcript == f" {TEXT}"
    with pytest.raises(ValueError, match="read-only"):
        results[0].mel[0] = 0


@pytest.mark.parametrize("transcript", ["", " \n"])
def test_a_clip_without_a_transcript_says_what_it_can_do(voices, transcript):
    voice = voices.from_clip(CLIP, transcript)
    assert voice.has_prompt
    assert not voice.has_transcript
    assert "cross-lingual and instruct" in voice.warnings[0]


@pytest.mark.parametrize(
    ("transcript", "reason"),
    [
        (TEXT * 5, "too long.*3.5 s.*12 a second"),
        ("你好" * 30, "too long"),
        ("Hi.", "too short.*1 a second"),
        ("...", "no words"),
        (TEXT + " " * 2000, "limit is 2000"),
        (TEXT + "\ud800", "Unicode"),
    ],
    ids=range(6),
)
def test_a_transcript_that_cannot_fit_is_refused(voices, transcript, reason):
    with pytest.raises(InvalidRequestError, match=reason):
        voices.from_clip(CLIP, transcript)


@pytest.mark.parametrize(
    "transcript",
    [
        "早上的火车晚点了，我们走到了老桥。",
        "あさのでんしゃがおくれたので、ふるいはしまであるきました。",
        "아침 기차가 늦어서 우리는 오래된 다리까지 걸었다.",
        "सुबह की ट्रेन देर से आई, इसलिए हम पैदल चले।",
    ],
)
def test_sentences_in_other_scripts_fit(voices, transcript):
    assert voices.from_clip(CLIP, transcript).transcript == transcript


def test_pauses_do_not_count_against_a_transcript():
    check_transcript(TEXT, read_clip(wav(np.pad(prompt(), (0, 25 * 24000)))))
    with pytest.raises(InvalidRequestError, match="too short"):
        check_transcript(TEXT, read_clip(wav(np.tile(prompt(), 8))))


def test_a_clips_warning_reaches_its_voice(voices):
    telephone = record(prompt(), "wav", "pcm_s16le", 8000, "mono")
    assert "narrow-band" in voices.from_clip(telephone, TEXT).warnings[0]


def test_speech_tokens_of_a_recording(voices):
    tokens, stored = voices.speech_tokens(CLIP), voices.get("slt").tokens
    assert tokens.dtype == np.int32
    assert tokens[: len(stored)].tolist() == stored.tolist()
    with pytest.raises(InvalidRequestError, match="30 s"):
        voices.speech_tokens(wav(tone(31)))


def test_a_folder_without_onnx_files_serves_only_its_own_voices(tmp_path):
    voices = library(model_dir=partial_model(tmp_path / "model", ["spk2info.pt"]))
    voices.warm_up()
    assert voices.get("rms").has_prompt
    with pytest.raises(ConfigurationError, match=r"no speech_tokenizer_v2\.onnx"):
        voices.from_clip(CLIP, TEXT)


def test_a_damaged_onnx_file_is_named(tmp_path):
    folder = partial_model(tmp_path / "model", ONNX_FILES)
    (folder / "campplus.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ModelFolderError, match=r"campplus\.onnx cannot be loaded"):
        library(model_dir=folder).warm_up()


@pytest.mark.parametrize("size", [{"embedding_size": 64}, {"num_speech_tokens": 10}])
def test_onnx_files_of_another_model_are_refused(tmp_path, size):
    voices = library(model_dir=partial_model(tmp_path / "model", ONNX_FILES), **size)
    with pytest.raises(ModelFolderError, match="does not belong"):
        voices.from_clip(CLIP, TEXT)


@pytest.mark.parametrize("use_cuda", [False, True])
def test_the_provider_is_logged_and_missing_cuda_is_a_warning(caplog, use_cuda):
    with caplog.at_level(logging.INFO, "cosyvoice_vllm.voices"):
        library(use_cuda=use_cuda).warm_up()
    assert len(caplog.records) == 2
    for entry in caplog.records:
        assert "ExecutionProvider" in entry.message
        wants_cuda = use_cuda and "campplus" not in entry.message  # which stays on the CPU
        lacks_cuda = wants_cuda and "CUDAExecutionProvider" not in entry.message
        assert entry.levelno == (logging.WARNING if lacks_cuda else logging.INFO)
