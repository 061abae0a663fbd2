"""What CosyVoice3's LM reads and draws, against transformers' Qwen2."""

from itertools import groupby, islice

import pytest
import torch

from cosyvoice_vllm import FinishReason, Synthesizer
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.engine.loading import load_tokenizer
from tests.engine.training.reference import TrainedLm3
from tests.speech_checks import CLIP_PATH, TRANSCRIPT
from tests.tiny import QWEN, tiny_cosyvoice3

SYSTEM, END = "You are a helpful assistant.", "<|endofprompt|>"
TEXT = "So they know what you think."
SHORT = {"seed": 3, "min_tokens": 8, "max_tokens": 8}
CLIP = {"reference_audio": CLIP_PATH.read_bytes()}
SAME, OTHER = 1e-3, 2e-2


@pytest.fixture(scope="module")
def base():
    return TrainedLm3(tiny_cosyvoice3()).eval()


@pytest.fixture(scope="module")
def adapters_on_vllm():
    """Adapters run on vLLM's own worker, which the tiny server does not use."""
    settings = {"tokens_only": True, "max_adapters": 1, "max_adapter_rank": 8}
    with Synthesizer(tiny_cosyvoice3(), backend="vllm", dtype="float32", **settings) as tts:
        yield tts


@pytest.mark.parametrize(
    ("text", "options", "read"),
    [
        ("It is 5.", {"mode": "cross_lingual"}, f"{SYSTEM}{END}It is five."),
        (f"{SYSTEM}{END}It is 5.", {"mode": "cross_lingual"}, f"{SYSTEM}{END}It is five."),
        (f"{SYSTEM} Be calm.{END}Hi.", {"mode": "speaker"}, f"{SYSTEM} Be calm.{END}Hi."),
        ("Hi.", {"instruction": "Be calm."}, f"{SYSTEM} Be calm.{END}Hi."),
        ("Hi.", {"instruction": f"{SYSTEM} Be calm.{END}"}, f"{SYSTEM} Be calm.{END}Hi."),
        ("Hi.", {**CLIP, "reference_text": TRANSCRIPT}, f"{SYSTEM}{END}{TRANSCRIPT}Hi."),
        (
            "Hi.",
            {**CLIP, "reference_text": SYSTEM + END + TRANSCRIPT},
            f"{SYSTEM}{END}{TRANSCRIPT}Hi.",
        ),
        ("I [R][EH1][D] it.", {"mode": "speaker"}, f"{SYSTEM}{END}I [R][EH1][D] it."),
    ],
    ids=range(8),
)
def test_the_system_prompt_is_read_once_whoever_writes_it(on_torch, text, options, read):
    expected = load_tokenizer(open_folder(tiny_cosyvoice3())).encode(read, control=True)
    assert list(on_torch.rollout(text, **SHORT, **options).text_ids) == expected


def test_rollouts_and_scores_are_the_raw_models(tts, base):
    rollout = tts.rollout(TEXT, 2, seed=1, min_tokens=0, max_tokens=1000)
    assert {sample.reason for sample in rollout.samples} == {FinishReason.STOP}
    assert base.error(rollout) < SAME
    assert base.error(tts.score(TEXT, [(0, 6560, 17), ()])) < SAME


@pytest.mark.parametrize("backend", ["on_torch", "adapters_on_vllm"])
def test_an_adapter_matches_merged_weights(request, base, tmp_path, backend):
    tts, merged = request.getfixturevalue(backend), base.adapted(tmp_path, 1)
    tts.load_adapter("a", tmp_path)
    adapted, plain = (tts.rollout(TEXT, adapter=name, **SHORT) for name in ("a", None))
    tts.unload_adapter("a")
    assert max(merged.error(adapted), base.error(plain)) < SAME < OTHER < base.error(adapted)


def test_another_lm_file_and_the_cut_of_its_silent_runs(linked):
    """This LM draws seven silent tokens and one other, all equally often."""
    silent, other = [1, 2, 28, 29, 55, 248, 494], 7
    state = torch.load(linked / "llm.pt")
    state["llm_decoder.weight"][[*silent, other]] = 50 * torch.eye(QWEN["hidden_size"])[0]
    torch.save(state, linked / "llm.rl.pt")
    settings = {"backend": "torch", "device": "cpu", "memory_gib": 1}
    options = {"seed": 3, "min_tokens": 40, "max_tokens": 40}
    with Synthesizer(linked, llm_file="llm.rl.pt", **settings) as tts:
        (sample,) = tts.rollout(TEXT, **options).samples
        speech = tts.synthesize(TEXT, output="both", **options)
    assert set(sample.tokens) <= {*silent, other}
    runs = groupby(sample.tokens, silent.__contains__)
    kept = [token for is_silent, run in runs for token in islice(run, 5 if is_silent else None)]
    assert len(kept) < len(sample.tokens) == 40
    assert speech.tokens == (tuple(kept),)
    assert speech.finished.num_samples == len(kept) * 960
