"""Adapters and new weights for a running vLLM engine.

vLLM reads both from files, and reads an adapter again whenever it has evicted it. It gets checked
copies of our own, so that nothing which happens to the caller's files can reach it.
"""

import asyncio
import shutil
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from cosyvoice_vllm.checkpoint.adapter import Lora, save_adapter
from cosyvoice_vllm.checkpoint.config import LmConfig
from cosyvoice_vllm.checkpoint.lm_weights import save_for_vllm
from cosyvoice_vllm.core.errors import EngineError


class Updates:
    """Loads adapters and replacement weights into the engine, and owns their temporary files."""

    def __init__(self, engine: Any, config: LmConfig, device: torch.device) -> None:
        self._engine = engine
        self._num_replacements = 0
        self.adapters: dict[int, Any] = {0: None}  # what vLLM is given for each of our ids
        self.has_failed = False  # part of the weights may be new, and part old
        if device.type == "cpu" and engine.vllm_config.lora_config is not None:
            # vLLM marks a token without an adapter with the index -1, and its CPU kernels take
            # that for the last slot. So there, a plain request gets an adapter of zeros.
            zeros = torch.zeros(1, config.width), torch.zeros(config.width, 1)
            self.adapters[0] = self._save(0, {"model.layers.0.self_attn.o_proj": zeros})

    @property
    def cache_salt(self) -> str | None:
        """A salt for the prefix cache that changes with the weights, so old KV blocks never match.

        vLLM may refuse a reset of that cache, but not a salt.
        """
        return str(self._num_replacements) if self._num_replacements else None

    async def add_adapter(self, adapter: int, lora: Lora) -> None:
        """Save a LoRA adapter and have vLLM load it."""
        try:
            request = await asyncio.to_thread(self._save, adapter, lora)
            await self._engine.add_lora(request)
        except Exception as error:
            shutil.rmtree(self._folder(adapter), ignore_errors=True)
            raise EngineError(f"vLLM could not load the adapter: {error}") from error
        self.adapters[adapter] = request

    async def remove_adapter(self, adapter: int) -> None:
        """Unload an adapter and delete its copy."""
        request = self.adapters.pop(adapter)
        if not self._engine.errored:
            await self._engine.remove_lora(request.lora_int_id)
        shutil.rmtree(self._folder(adapter), ignore_errors=True)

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
                self.has_failed = True
                raise EngineError(f"vLLM failed while it replaced the weights: {error}") from error

    def close(self) -> None:
        """Delete the temporary files."""
        if "_scratch" in vars(self):
            self._scratch.cleanup()

    def _save(self, adapter: int, lora: Lora) -> Any:
        from vllm.lora.request import LoRARequest

        save_adapter(lora, self._folder(adapter))
        return LoRARequest(str(adapter), adapter + 1, str(self._folder(adapter)))  # 0 is refused

    def _folder(self, adapter: int) -> Path:
        return Path(self._scratch.name) / str(adapter)

    @cached_property
    def _scratch(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="cosyvoice-")
