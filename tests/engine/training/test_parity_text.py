"""vLLM is slow to start, so a second PyTorch engine stands where the command puts it."""

import re
from contextlib import closing

import pytest
import torch

from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.proofreading.recogniser import Recogniser
from cosyvoice_vllm.tools.parity.backends import compare_engines, units
from tests.commands import run
from tests.listening import MODEL
from tests.paths import DEMO

TEXT = "Good morning."
OPTIONS = Options(seed=0)


@pytest.fixture(scope="module")
def subject():
    with closing(
        Engine(Settings(model_dir=DEMO, backend="torch", device="cpu", tokens_only=True))
    ) as engine:
        yield engine


def report(subject, synthesizer, recogniser=None):
    reference = synthesizer._engine
    expected = reference.training.rollout(OPTIONS, TEXT, 2).result()
    results = list(compare_engines(subject, reference, OPTIONS, TEXT, expected, recogniser))
    missed = [r.name for r in results if not isinstance(r, str) and not r.has_passed]
    return missed, "\n".join(result for result in results if isinstance(result, str))


def test_equal_models_pass_and_are_heard_alike(subject, synthesizer):
    subject.training.load_weights(DEMO, 0)
    missed, notes = report(subject, synthesizer, Recogniser(MODEL))
    assert not missed
    assert "2 of 2 samples have the same tokens" in notes
    first, second = re.findall(r"error rate ([\d.]+)% over 4 words", notes)
    assert float(first) == float(second) <= 50


def test_a_head_that_ends_too_soon_is_found(subject, synthesizer, tmp_path):
    state = torch.load(DEMO / "llm.pt", weights_only=True)
    state["llm_decoder.bias"][6561] += 40
    torch.save(state, tmp_path / "llm.pt")
    subject.training.load_weights(tmp_path, 0)
    missed, notes = report(subject, synthesizer)
    assert missed == ["logits under teacher forcing", "mean length"]
    assert "0 of 2 samples have the same tokens" in notes


def test_words_are_compared_as_they_are_spoken():
    assert units("It’s 21, OK?", None) == units("it's twenty-one ok", None)
    assert units("你好，3个。", None) == (["你", "好", "三", "个"], "zh")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--golden", "G", "--asr"], "only --text"),
        (["--text", "Hi.", "--seeds", "1"], "--seeds"),
        (["--text", "Hi.", "--backend", "torch"], "both backends"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, cause):
    result = run("parity", "--model-dir", DEMO, *flags)
    assert result.returncode == 2
    assert cause in result.stderr
