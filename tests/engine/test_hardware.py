import logging

import pytest
import torch

from cosyvoice_vllm import ConfigurationError
from cosyvoice_vllm.checkpoint.config import LmConfig, SamplingConfig
from cosyvoice_vllm.checkpoint.families import COSYVOICE2
from cosyvoice_vllm.core.settings import DEFAULT_MEMORY_GIB, Settings
from cosyvoice_vllm.engine import hardware
from cosyvoice_vllm.engine.hardware import GIB, Hardware, choose_hardware

FULL_SIZE = LmConfig(
    COSYVOICE2.vocabulary(6561, 151936),
    SamplingConfig(0.8, 25, 10, 1, 6561, 6561),
    (5, 15),
    896,
    4864,
    24,
    14,
    2,
    1e-6,
    1e6,
)
PAGE_BYTES = 116_069_376


def pages(gib):
    gpu = Hardware(torch.device("cuda"), "vllm", torch.bfloat16, torch.float16, int(gib * GIB))
    return gpu.num_pages(FULL_SIZE, GIB // 3, PAGE_BYTES)


def test_the_flow_cache_gets_what_the_budget_leaves():
    assert pages(10) >= 3 + 2 * 16
    assert pages(DEFAULT_MEMORY_GIB) * PAGE_BYTES < (DEFAULT_MEMORY_GIB - 4) * GIB
    with pytest.raises(ConfigurationError, match=r"2\.0 GiB is too small"):
        pages(2)


def test_one_context_leaves_an_8_gib_card_room_for_eight_streams():
    gpu = Hardware(
        torch.device("cuda"), "vllm", torch.bfloat16, torch.float16, 7 * GIB, is_in_one_process=True
    )
    clip_models = GIB // 2  # about the size of the official two
    assert gpu.num_pages(FULL_SIZE, GIB // 3, PAGE_BYTES, clip_models) >= 3 + 2 * 8


def test_auto_says_why_it_chose_torch_and_vllm_is_never_swapped_silently(monkeypatch, caplog):
    monkeypatch.setattr(hardware.importlib.util, "find_spec", lambda name: None)
    with caplog.at_level(logging.INFO):
        assert choose_hardware(Settings(device="cpu")).backend == "torch"
    assert "chose torch: vLLM is not installed" in caplog.text
    with pytest.raises(ConfigurationError, match="not installed"):
        choose_hardware(Settings(device="cpu", backend="vllm"))
    with pytest.raises(ConfigurationError, match="Engine arguments"):
        choose_hardware(Settings(device="cpu", engine_args={"seed": 1}))
    with pytest.raises(ConfigurationError, match="concern vLLM"):
        choose_hardware(Settings(device="cpu", arrangement="one-context"))


def test_quantised_layers_get_half_precision_on_a_cpu_and_the_flow_does_not(monkeypatch):
    monkeypatch.setattr(hardware, "_vllm_obstacle", lambda _: None)
    monkeypatch.setattr(hardware, "get_cpu_capability", lambda: "AVX512")
    chosen = choose_hardware(Settings(device="cpu", quantization="awq"))
    assert (chosen.lm_dtype, chosen.acoustic_dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.parametrize("has_vllms_worker", [False, True])
def test_in_one_context_the_flow_rests_unless_the_lm_can_be_throttled(has_vllms_worker):
    pacing = Hardware(
        torch.device("cuda"),
        "vllm",
        torch.bfloat16,
        torch.float16,
        20 * GIB,
        has_vllms_worker,
        is_in_one_process=True,
    ).pacing
    assert (pacing.rest > 0, pacing.slowest_token > 0) == (has_vllms_worker, not has_vllms_worker)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, torch.float16),
        ({"backend": "torch", "max_adapters": 1}, torch.float16),
        ({"dtype": "float32"}, torch.float32),
        ({"lm_worker": "vllm"}, torch.float32),
        ({"quantization": "int8"}, torch.int8),
        ({"quantization": "int8", "backend": "torch"}, torch.int8),
    ],
)
def test_a_cpu_packs_the_lms_weights_and_computes_in_float32(monkeypatch, settings, expected):
    monkeypatch.setattr(hardware, "_vllm_obstacle", lambda _: None)
    chosen = choose_hardware(Settings(device="cpu", **settings))
    assert chosen.lm_weight_dtype == expected
    assert chosen.lm_dtype == chosen.acoustic_dtype == torch.float32


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"quantization": "int8", "dtype": "bfloat16"}, "needs the dtype auto"),
        ({"quantization": "int8", "max_adapters": 1}, "adapters. Use the backend torch"),
        ({"flow_steps": 0}, "from 1 to 30"),
        ({"flow_steps": 2.5}, "from 1 to 30"),
    ],
)
def test_options_that_cannot_work_are_refused(monkeypatch, settings, cause):
    monkeypatch.setattr(hardware, "_vllm_obstacle", lambda _: None)
    with pytest.raises(ConfigurationError, match=cause):
        choose_hardware(Settings(device="cpu", **settings))
