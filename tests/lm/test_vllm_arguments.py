import logging
import subprocess
import sys
from unittest import mock

import pytest
import torch

from cosyvoice_vllm import ConfigurationError
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine.hardware import chooses_bursts
from cosyvoice_vllm.lm.vllm_backend.arguments import (
    engine_arguments,
    setting_arguments,
    warn_of_hazards,
)


def arguments_for(major, model, **own):
    with mock.patch("torch.cuda.get_device_properties", return_value=mock.Mock(major=major)):
        return engine_arguments(model, torch.device("cuda"), torch.bfloat16, 2**30, own)


def test_a_b200_needs_no_nvcc_unless_the_operator_chooses_its_attention(tmp_path):
    registry = pytest.importorskip("vllm.v1.attention.backends.registry")
    ours = arguments_for(10, tmp_path)
    assert ours["attention_backend"] == registry.AttentionBackendEnum.TRITON_ATTN.name
    assert "attention_backend" not in arguments_for(12, tmp_path)
    assert "attention_backend" not in arguments_for(10, tmp_path, attention_config={})
    chosen = arguments_for(10, tmp_path, attention_backend="FLASH_ATTN")
    assert chosen["attention_backend"] == "FLASH_ATTN"


def test_no_cap_on_log_probabilities_keeps_the_lm_from_being_verified(tmp_path):
    assert arguments_for(9, tmp_path)["max_logprobs"] == -1
    assert arguments_for(9, tmp_path, max_logprobs=5)["max_logprobs"] == -1


@pytest.mark.parametrize("mode", [None, "FULL_DECODE_ONLY", "FULL"])
def test_only_full_graphs_of_mixed_batches_are_warned_of(mode, tmp_path, caplog):
    config = pytest.importorskip("vllm.config")
    ours = arguments_for(9, tmp_path)
    overrides = {"cudagraph_mode": mode} if mode else {}
    warn_of_hazards(config.CompilationConfig(**{**ours["compilation_config"], **overrides}))
    assert ("not finite" in caplog.text) == (mode == "FULL")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, None),
        ({"engine_args": {"max_num_seqs": 8}}, None),
        ({"engine_args": {"kv_cache_dtype": "fp8"}}, "the engine argument kv_cache_dtype"),
        ({"max_adapters": 1}, "adapters"),
        ({"quantization": "awq"}, "quantised weights"),
    ],
)
def test_what_our_worker_would_ignore_gets_vllms_own_and_the_log_says_so(settings, cause, caplog):
    with caplog.at_level(logging.INFO):
        ours = Settings(**settings)
        arguments = setting_arguments(ours, chooses_bursts(ours, torch.device("cpu")))
    assert ("worker_cls" in arguments) == (cause is None)
    assert (f"because of {cause}" in caplog.text) == (cause is not None)
    assert settings.get("engine_args", {}).items() <= arguments.items()


def test_a_gpu_gets_our_worker_only_when_asked_and_never_another_silently():
    gpu = torch.device("cuda")
    assert not chooses_bursts(Settings(), gpu)
    assert chooses_bursts(Settings(lm_worker="bursts"), gpu)
    assert not chooses_bursts(Settings(lm_worker="vllm"), torch.device("cpu"))
    with pytest.raises(ConfigurationError, match="cannot run with adapters"):
        chooses_bursts(Settings(lm_worker="bursts", max_adapters=1), gpu)


def test_a_command_hides_the_warnings_that_vllm_gives_as_it_loads():
    """vLLM's own process imports the command's module, and then vLLM."""
    pytest.importorskip("vllm")
    code = "import cosyvoice_vllm.cli.serve, vllm.triton_utils, torch.utils.cpp_extension"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
