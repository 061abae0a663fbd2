"""Chooses the engine arguments and the environment that vLLM is started with."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.lm.backend import MAX_CONTEXT, MAX_REQUESTS

_log = logging.getLogger(__name__)
_GRAPH_SIZES = [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 512]
_BURSTS = {
    "worker_cls": f"{__package__}.worker.BurstWorker",
    "scheduler_cls": f"{__package__}.worker.BurstScheduler",
    "hf_overrides": {"architectures": ["PagedCosyVoice2Model"]},
    "async_scheduling": False,
    "enforce_eager": True,  # vLLM compiles and captures nothing: the worker has its own graphs
    "block_size": 32,
}
# The engine arguments that do not concern how the model is run, and so hold for our worker too.
FOR_ANY_WORKER = {
    *("max_model_len", "max_num_seqs", "max_num_batched_tokens", "scheduling_policy"),
    *("enable_prefix_caching", "kv_cache_memory_bytes", "gpu_memory_utilization"),
    *("logprobs_mode", "max_logprobs", "disable_log_stats", "seed"),
}


def engine_arguments(
    model: Path, device: torch.device, dtype: torch.dtype, cache_bytes: int, own: Mapping[str, Any]
) -> dict[str, Any]:
    """Return all of vLLM's engine arguments: our defaults, with `own` in their place if given."""
    # The cap on log-probabilities concerns only our own requests, and the verification needs all.
    own = {**own, "max_logprobs": -1}
    arguments: dict[str, Any] = {
        "model": str(model),
        "dtype": str(dtype).removeprefix("torch."),
        "skip_tokenizer_init": True,
        "generation_config": "vllm",
        "max_model_len": MAX_CONTEXT,
        "max_num_seqs": MAX_REQUESTS,
        "max_num_batched_tokens": 2048,
        "enable_prefix_caching": True,
        "scheduling_policy": "priority",
        "disable_log_stats": True,
        "use_tqdm_on_load": False,
        "kv_cache_memory_bytes": cache_bytes,
        # With the cache's size given, vLLM only checks that this share of the memory is free.
        "gpu_memory_utilization": 0.02,
        "worker_extension_cls": f"{__package__}.engine_process.WorkerExtension",
    }
    if device.type == "cpu":
        return {**arguments, "enforce_eager": True, **own}
    # On a B200 or B300, vLLM would take FlashInfer, which compiles its kernels with nvcc. It
    # refuses a backend that is named twice.
    if torch.cuda.get_device_properties(device).major == 10 and "attention_config" not in own:
        arguments["attention_backend"] = "TRITON_ATTN"
    return {**arguments, "compilation_config": {"cudagraph_capture_sizes": _GRAPH_SIZES}, **own}


def has_bursts(arguments: Mapping[str, Any]) -> bool:
    """Whether these engine arguments choose our worker."""
    return arguments.get("worker_cls") == _BURSTS["worker_cls"]


def setting_arguments(
    settings: Settings, with_bursts: bool, packed_dtype: torch.dtype | None = None
) -> dict[str, Any]:
    """Return the engine arguments that follow from the settings. The operator's own win."""
    arguments: dict[str, Any] = {**_BURSTS} if with_bursts else {}
    if packed_dtype is not None:  # `PagedCosyVoice2Model` reads it
        arguments["additional_config"] = {"packed_dtype": str(packed_dtype).removeprefix("torch.")}
    if settings.quantization == "fp8":  # vLLM quantises the weights as it loads them
        arguments["quantization"] = "fp8_per_tensor"
    if settings.max_adapters:
        arguments["enable_lora"] = True
        # One more, for an old version or for the CPU's plain requests.
        arguments["max_loras"] = settings.max_adapters + 1
        arguments["max_lora_rank"] = settings.max_adapter_rank
    return {**arguments, **settings.engine_args}


def warn_of_hazards(compilation_config: Any) -> None:
    """Warn of vLLM's CUDA graph mode FULL, in which the LM's output may not be finite.

    In that mode vLLM 0.32 captures attention for the longest query that a graph can hold. It then
    plans each replay for the batch's own longest, and FlashAttention 3 picks its tiles by that
    length. The other modes capture attention only for queries of one token.
    """
    if getattr(compilation_config.cudagraph_mode, "name", None) == "FULL":
        _log.warning(
            "With cudagraph_mode FULL, the language model has given output that is not finite on "
            "an H100. Leave it out, or use FULL_DECODE_ONLY."
        )


@contextmanager
def engine_environment(device: torch.device, num_threads: int) -> Iterator[None]:
    """Set the environment of the process that vLLM starts. The operator's values win."""
    defaults: Mapping[str, str] = {
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # this process has threads, so it must not fork
        "VLLM_LOGGING_LEVEL": "ERROR",  # it warns of features that this model does not use
        "VLLM_LOGGING_STREAM": "ext://sys.stderr",
        "VLLM_USE_FLASHINFER_SAMPLER": "0",  # unused, and it may compile at start-up
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": str(num_threads),
    }
    if device.type == "cpu":
        # Otherwise a further worker process pins a core and spins. The engine stays a process.
        defaults = {**defaults, "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    before = dict(os.environ)
    os.environ.update({**defaults, **before})
    try:
        yield
    finally:
        # vLLM's CPU platform adds LD_PRELOAD, which other child processes should not inherit.
        for name in {*defaults, "LD_PRELOAD"} - before.keys():
            os.environ.pop(name, None)
