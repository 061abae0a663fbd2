"""What client/make_awq.py calibrates on. llm-compressor cannot share vLLM's environment."""

import runpy
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from cosyvoice_vllm import Synthesizer
from tests.paths import DEMO, ROOT
from tests.tiny import tiny_cosyvoice3

TEXT = "So good."


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", Mock(Dataset=SimpleNamespace(from_list=list)))
    for name in ("", ".modifiers.quantization", ".modifiers.transform.awq"):
        monkeypatch.setitem(sys.modules, f"llmcompressor{name}", Mock())
    return SimpleNamespace(**runpy.run_path(ROOT / "client" / "make_awq.py"))


@pytest.mark.parametrize("generation", [2, 3])
def test_its_qwen_on_its_ids_is_the_served_lm(script, generation):
    folder = DEMO if generation == 2 else tiny_cosyvoice3()
    state = {name: tensor.float() for name, tensor in torch.load(folder / "llm.pt").items()}
    with Synthesizer(
        folder, backend="torch", device="cpu", dtype="float32", tokens_only=True
    ) as tts:
        (row,) = script.calibration(state, tts, [TEXT])
        (sample,) = tts.rollout(TEXT, seed=0).samples
    with torch.no_grad():
        qwen = script.as_qwen(state, folder / "CosyVoice-BlankEN").model
        hidden = qwen(torch.tensor([row["input_ids"]])).last_hidden_state[0]
    logits = hidden @ state["llm_decoder.weight"].T + state.get("llm_decoder.bias", 0)
    steps = logits.log_softmax(1)[-len(sample.tokens) - 1 : -1]
    assert sample.tokens
    assert steps[range(len(steps)), sample.tokens].tolist() == pytest.approx(
        sample.logprobs, abs=1e-3
    )
