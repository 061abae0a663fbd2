"""Serves `Backend` with vLLM's AsyncLLMEngine. Each group of a segment is a request of its own.

The prefix cache makes that cheap, and a segment that waits for text then holds nothing in vLLM.

vLLM reads adapters and new weights from files, and an adapter again whenever it has evicted it. It
gets checked copies of our own, so that nothing which happens to the caller's files can reach it.
"""

import asyncio
import itertools
import shutil
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from cosyvoice_vllm.checkpoint.adapter import Lora, save_adapter
from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.checkpoint.lm_weights import convert_for_vllm, save_for_vllm
from cosyvoice_vllm.core.environment import keep_private
from cosyvoice_vllm.core.errors import ConfigurationError, CosyVoiceError, EngineError
from cosyvoice_vllm.lm.backend import LmRequest, Trace, speech_only
from cosyvoice_vllm.lm.vllm_backend import handover
from cosyvoice_vllm.lm.vllm_backend.arguments import (
    engine_arguments,
    engine_environment,
    has_bursts,
    warn_of_hazards,
)
from cosyvoice_vllm.lm.vllm_backend.engine_process import EndsWithParent

_FEW_REQUESTS = 4  # past which vLLM's own worker batches its tokens, to spare our event loop
_BUSY_INTERVAL = 5  # tokens that it then hands over at a time
_EXIT_SECONDS = 15  # before vLLM's process is killed


class VllmBackend:
    """Implements `Backend` as the client of a vLLM engine, which runs in a process of its own."""

    name = "vllm"

    def __init__(
        self,
        folder: ModelFolder,
        device: torch.device,
        dtype: torch.dtype,
        cache_bytes: int,
        num_threads: int,
        overrides: Mapping[str, Any],
        quantization: str | None = None,
    ) -> None:
        """Convert the weights if need be, start the engine, and wait until it is ready."""
        keep_private()
        self._vocabulary = folder.config.lm.vocabulary
        self._ids = itertools.count()
        model = convert_for_vllm(folder, is_awq=quantization == "awq")
        arguments = engine_arguments(model, device, dtype, cache_bytes, overrides)
        self.can_probe = self._has_bursts = has_bursts(arguments)
        with engine_environment(device, num_threads):
            self._engine = _start(arguments)
        self._num_replacements = 0
        self._adapters: dict[int, Any] = {0: None}  # what vLLM is given for each of our ids
        self._has_failed = False  # part of the weights may be new, and part old
        if device.type == "cpu" and self._engine.vllm_config.lora_config is not None:
            # vLLM marks a token without an adapter with the index -1, and its CPU kernels take
            # that for the last slot. So there, a plain request gets an adapter of zeros.
            width = folder.config.lm.width
            zeros = torch.zeros(1, width), torch.zeros(width, 1)
            self._adapters[0] = self._save_adapter(0, {"model.layers.0.self_attn.o_proj": zeros})

    @property
    def num_requests(self) -> int:
        """How many requests vLLM has not finished, whether running or waiting."""
        return self._engine.get_num_unfinished_requests()

    @property
    def is_dead(self) -> bool:
        """Whether vLLM's engine has died, or has failed partway through new weights."""
        return self._engine.errored or self._has_failed

    async def generate(self, request: LmRequest) -> AsyncGenerator[list[int], None]:
        """Submit a request to vLLM, and yield its speech tokens in the pieces that vLLM sends."""
        is_busy = self.num_requests >= _FEW_REQUESTS and not self._has_bursts
        outputs = self._outputs(request, stream_interval=_BUSY_INTERVAL if is_busy else 1)
        async with aclosing(outputs):
            async for output in outputs:
                sampled = output.outputs[0].token_ids
                if request.probe:
                    sampled = handover.take_peaks(sampled, request.probe)
                if tokens := speech_only(sampled, self._vocabulary):
                    yield tokens

    async def trace(self, request: LmRequest, with_rows: bool = False) -> Trace:
        """Generate with log-probabilities. `with_rows` gives those of all outputs."""
        mode = self._engine.model_config.logprobs_mode
        if mode != "raw_logprobs":
            raise ConfigurationError(f"With logprobs_mode={mode}, vLLM has no log-probabilities.")
        size = self._vocabulary.num_outputs if with_rows else 0
        outputs = await self._whole(request, size)
        tokens = [token for output in outputs for token in output.outputs[0].token_ids]
        steps = [step for output in outputs for step in output.outputs[0].logprobs]
        return Trace(
            tokens,
            [step[token].logprob for token, step in zip(tokens, steps, strict=True)],
            outputs[0].num_cached_tokens,
            [[step[index].logprob for index in range(size)] for step in steps if with_rows],
        )

    async def start_thread(self, function: Callable[[str], None], argument: str) -> None:
        """Run a module's function in the engine's process, and so in the LM's CUDA context."""
        name = f"{function.__module__}:{function.__name__}"
        await self._engine.collective_rpc("start_guest_thread", args=(name, argument))

    def use_threads(self, count: int) -> None:
        """Ask the bursts worker to use `count` CPU threads, without waiting for its answer."""
        call = self._engine.collective_rpc("use_threads", args=(count,))
        # It fails only if the engine is gone, which `is_dead` reports.
        self._threads_call = asyncio.gather(call, return_exceptions=True)

    async def add_adapter(self, adapter: int, lora: Lora) -> None:
        """Save a LoRA adapter and have vLLM load it."""
        try:
            request = await asyncio.to_thread(self._save_adapter, adapter, lora)
            await self._engine.add_lora(request)
        except Exception as error:
            shutil.rmtree(self._adapter_folder(adapter), ignore_errors=True)
            raise EngineError(f"vLLM could not load the adapter: {error}") from error
        self._adapters[adapter] = request

    async def remove_adapter(self, adapter: int) -> None:
        """Unload an adapter and delete its copy."""
        request = self._adapters.pop(adapter)
        if not self._engine.errored:
            await self._engine.remove_lora(request.lora_int_id)
        shutil.rmtree(self._adapter_folder(adapter), ignore_errors=True)

    async def replace_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Save new weights and have the worker load them."""
        with TemporaryDirectory(dir=self._scratch.name) as folder:
            try:
                await asyncio.to_thread(save_for_vllm, weights, Path(folder))
            except (OSError, SafetensorError) as error:
                raise EngineError(f"{folder} cannot be written ({error}): set TMPDIR.") from error
            self._num_replacements += 1
            try:
                await self._engine.collective_rpc("reload_weights", kwargs={"weights_path": folder})
            except Exception as error:
                self._has_failed = True
                raise EngineError(f"vLLM failed while it replaced the weights: {error}") from error

    async def logits(self, prompt: Sequence[int], forced: Sequence[int]) -> Tensor:
        """Return the raw logits after the prompt and each forced token. It needs REPORT_LOGITS."""
        size = self._vocabulary.num_outputs
        wanted = (*forced, 0)
        request = LmRequest(tuple(prompt), 0, 0, len(wanted), forced=wanted)
        outputs = await self._whole(request, size, stop_token_ids=[])
        steps = [step for output in outputs for step in output.outputs[0].logprobs]
        return torch.tensor([[step[index].logprob for index in range(size)] for step in steps])

    async def top_logits(self, prompt: Sequence[int], count: int) -> tuple[Tensor, Tensor]:
        """Return the highest logits and their ids at each position. It needs REPORT_LOGITS."""
        prefixes = (self.logits(prompt[: end + 1], ()) for end in range(len(prompt)))
        top = torch.cat(await asyncio.gather(*prefixes)).topk(count)
        return top.values, top.indices

    async def close(self) -> None:
        """Shut vLLM's process down, and delete our copies of the adapters."""
        if handler := self._engine.output_handler:  # it would report the shutdown as a failure
            handler.cancel()
            await asyncio.gather(handler, return_exceptions=True)
        self._engine.shutdown(timeout=_EXIT_SECONDS)
        # Its finaliser calls this again, which fails if the interpreter is exiting by then.
        self._engine.shutdown = lambda: None
        if "_scratch" in vars(self):
            self._scratch.cleanup()

    async def _whole(self, request: LmRequest, num_logprobs: int, **params: Any) -> list[Any]:
        params |= {"logprobs": num_logprobs, "stream_interval": request.max_tokens}
        return [output async for output in self._outputs(request, **params)]

    async def _outputs(self, request: LmRequest, **params: Any) -> AsyncGenerator[Any, None]:
        from vllm.inputs import tokens_input
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        sampling = SamplingParams(
            temperature=0,
            ignore_eos=True,
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            skip_clone=True,
            max_tokens=request.max_tokens,
            extra_args=handover.to_extra_args(request),
            **{
                "stop_token_ids": [self._vocabulary.eos, self._vocabulary.num_outputs - 1],
                **params,
            },
        )
        # The salt changes with the weights, so old KV blocks never match. vLLM may refuse a reset
        # of the prefix cache, but not a salt.
        salt = str(self._num_replacements) if self._num_replacements else None
        outputs = self._engine.generate(
            tokens_input(list(request.prompt), cache_salt=salt),
            sampling,
            str(next(self._ids)),
            lora_request=self._adapters[request.adapter],
            priority=request.urgency.priority,
        )
        try:
            async with aclosing(outputs):
                async for output in outputs:
                    reason = output.outputs[0].finish_reason
                    if reason not in (None, "stop", "length"):
                        raise EngineError(f"vLLM ended the request with the reason {reason}.")
                    yield output
        except CosyVoiceError:
            raise
        except Exception as error:
            raise EngineError(f"vLLM failed: {error.__cause__ or error}") from error

    def _save_adapter(self, adapter: int, lora: Lora) -> Any:
        from vllm.lora.request import LoRARequest

        folder = self._adapter_folder(adapter)
        save_adapter(lora, folder)
        return LoRARequest(str(adapter), adapter + 1, str(folder))  # 0 is refused

    def _adapter_folder(self, adapter: int) -> Path:
        return Path(self._scratch.name) / str(adapter)

    @cached_property
    def _scratch(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="cosyvoice-")


def _start(arguments: Mapping[str, Any]) -> Any:
    from vllm import AsyncEngineArgs, AsyncLLMEngine

    try:
        config = AsyncEngineArgs(**arguments).create_engine_config()
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConfigurationError(f"vLLM refuses its engine arguments: {error}") from error
    warn_of_hazards(config.compilation_config)
    runner = "device" if config.use_v2_model_runner else "host"
    sampler = f"{__package__}.{runner}_sampler:{runner.title()}Sampler"
    config.model_config.logits_processors = [EndsWithParent(sampler)]
    try:
        return AsyncLLMEngine.from_vllm_config(
            config, disable_log_stats=arguments["disable_log_stats"]
        )
    except Exception as error:
        raise EngineError(f"vLLM did not start; its log above has the cause ({error})") from error


# Engine arguments under which vLLM reports raw logits, for comparing it with a reference.
REPORT_LOGITS = {"logprobs_mode": "raw_logits"}
