"""Replaces vLLM's worker with one that makes several tokens in each of the engine's steps.

A token of this model takes a GPU less time than vLLM's own worker needs to prepare it. In a burst
the device goes from token to token by itself, and the interpreter is free for the flow's thread.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from vllm.config import set_current_vllm_config
from vllm.model_executor.model_loader import get_model
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.kv_cache_interface import FullAttentionSpec
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

from cosyvoice_vllm.checkpoint.lm_weights import LM_FILE
from cosyvoice_vllm.core.threads import use_threads
from cosyvoice_vllm.lm.backend import MAX_CONTEXT
from cosyvoice_vllm.lm.paged.bursts import MAX_STEPS, Burst, Feed, burst_length
from cosyvoice_vllm.lm.paged.ops import Ops
from cosyvoice_vllm.lm.paged.runner import Runner
from cosyvoice_vllm.lm.sampling import Row
from cosyvoice_vllm.lm.vllm_backend import handover


@dataclass
class _Output(ModelRunnerOutput):
    """Extends vLLM's output of a step with the attention peaks of the requests that probe."""

    peaks: dict[str, list[list[int]]] = field(default_factory=dict)  # by request, step and head


class BurstScheduler(Scheduler):
    """Extends vLLM's scheduler to allocate KV blocks for a whole burst and to pace the LM."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.num_lookahead_tokens = MAX_STEPS - 1
        self.use_v2_model_runner = True  # a request that was preempted then returns as a new one
        self._token_seconds = 0.0  # the pace: the least time for each token
        self._began_at = 0.0
        self._num_steps = 0

    def add_request(self, request: Any) -> None:
        """Queue a request. A live one also sets the pace for all."""
        super().add_request(request)
        own = handover.from_sampling_params(request.sampling_params)
        if own and own.urgency.is_live:
            self._token_seconds = own.urgency.least_token_seconds

    def schedule(self, *arguments: Any) -> Any:
        """Schedule the next burst, or nothing while the LM is ahead of its pace.

        With nothing scheduled, the engine sleeps for a millisecond and takes new requests in.
        """
        now = time.monotonic()
        if now < self._began_at + self._num_steps * self._token_seconds:
            return SchedulerOutput.make_empty()
        if not self.has_unfinished_requests():
            self._token_seconds = 0.0
        self._began_at = now
        self._num_steps = 0
        return super().schedule(*arguments)

    def update_from_output(self, scheduler_output: Any, model_runner_output: Any) -> Any:
        """Record a burst's tokens, and send their attention peaks along with them."""
        by_client = super().update_from_output(scheduler_output, model_runner_output)
        if peaks := getattr(model_runner_output, "peaks", None):
            for output in (output for own in by_client.values() for output in own.outputs):
                if rows := peaks.get(output.request_id):
                    output.new_token_ids = handover.with_peaks(output.new_token_ids, rows)
        return by_client

    def _update_request_with_output(
        self, request: Any, new_token_ids: list[int], is_stale: bool = False
    ) -> tuple[list[int], bool]:
        kept, has_stopped = super()._update_request_with_output(request, new_token_ids, is_stale)
        request.num_computed_tokens += len(kept) - 1  # all but the last have been fed back
        self._num_steps = max(self._num_steps, len(kept))
        return kept, has_stopped


class BurstWorker(WorkerBase):
    """Runs `PagedQwen` in bursts. Its public methods are vLLM's worker interface."""

    def init_device(self) -> None:
        """Choose the operations: on a GPU the Triton kernels, on a high-priority stream."""
        self.device = self.device_config.device
        self._feeds: dict[str, Feed] = {}
        self._step_seconds = 0.0
        self._ops = Ops()
        if self.device.type == "cuda":
            from cosyvoice_vllm.lm.paged.kernels import TritonOps

            # Ahead of the flow's stream: the LM's kernels are short, and first audio needs them.
            torch.cuda.set_stream(torch.cuda.Stream(self.device, priority=-2))
            self._ops = TritonOps(self.device)

    def load_model(self, *, load_dummy_weights: bool = False) -> None:
        """Have vLLM's loader build `PagedQwen` and load its weights."""
        with set_current_vllm_config(self.vllm_config):
            self._model = get_model(vllm_config=self.vllm_config)

    def reload_weights(self, weights_path: str) -> None:
        """Load new weights from the folder in which `VllmBackend` has saved them."""
        self._model.load_weights(load_file(Path(weights_path) / LM_FILE).items())

    def use_threads(self, count: int) -> None:
        """Use `count` CPU threads from the next burst on."""
        use_threads(count)

    def get_model(self) -> torch.nn.Module:
        """Return the loaded `PagedQwen`."""
        return self._model

    def get_supported_tasks(self) -> tuple[str, ...]:
        """Tell vLLM that this model only generates."""
        return ("generate",)

    def get_supported_kv_cache_layouts(self) -> list[str]:
        """Name the KV cache's one layout: layer, KV block, position, head, channel."""
        return ["LBNHC"]

    def get_kv_cache_spec(self) -> dict[str, Any]:
        """Describe each layer's KV cache, from which vLLM counts the KV blocks that fit."""
        config = self._model.config
        spec = FullAttentionSpec(
            block_size=self.cache_config.block_size,
            num_kv_heads=config.num_kv_heads,
            head_size=config.head_size,
            dtype=self.model_config.dtype,
        )
        return {f"layers.{index}": spec for index in range(config.num_layers)}

    def determine_available_memory(self) -> int:
        """Return the KV cache's size in bytes, which our memory budget has already fixed."""
        return self.cache_config.kv_cache_memory_bytes

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        """Allocate the KV cache, with as many KV blocks as vLLM has counted."""
        kv_block_size = self.cache_config.block_size
        self._cache = self._model.new_cache(kv_cache_config.num_blocks, kv_block_size)

    def compile_or_warm_up_model(self) -> CompilationTimes:
        """Build the runner, which on a GPU compiles the kernels and captures its CUDA graphs."""
        max_rows = self.scheduler_config.max_num_seqs
        max_inputs = self.scheduler_config.max_num_batched_tokens
        self._runner = Runner(self._model, self._ops, self._cache, max_rows, max_inputs)
        return CompilationTimes(0.0, 0.0)

    def execute_model(self, scheduler_output: Any) -> ModelRunnerOutput:
        """Run one burst for the scheduled requests."""
        self._follow(scheduler_output)
        names = list(scheduler_output.num_scheduled_tokens)
        output = _Output(names, {name: index for index, name in enumerate(names)})
        if not names:
            return output
        feeds = [self._feeds[name] for name in names]
        for feed, count in zip(feeds, scheduler_output.num_scheduled_tokens.values(), strict=True):
            feed.end = feed.start + count
        context = min(self.model_config.max_model_len, MAX_CONTEXT)
        num_steps = burst_length(feeds, context, self._step_seconds)
        wanted = [feed.num_logprobs for feed in feeds if feed.num_logprobs is not None]
        started_at = time.monotonic()
        burst = self._runner.run(feeds, num_steps, keeps_logits=bool(wanted))
        self._step_seconds = (time.monotonic() - started_at) / num_steps
        for feed, tokens in zip(feeds, burst.tokens, strict=True):
            feed.row.generated += tokens
        output.sampled_token_ids = burst.tokens
        output.peaks = {names[index]: rows for index, rows in burst.peaks.items()}
        if wanted:
            output.logprobs = self._logprobs(burst, max(wanted))
        return output

    def _follow(self, scheduled: Any) -> None:
        """Bring the feeds up to date with what vLLM's scheduler has decided."""
        for name in scheduled.finished_req_ids:
            self._feeds.pop(name, None)
        for new in scheduled.scheduled_new_reqs:
            request = handover.from_sampling_params(new.sampling_params)
            assert request is not None
            row = Row(request, new.prefill_token_ids[len(request.prompt) :])
            feed = Feed(row, list(new.block_ids[0]), new.num_computed_tokens)
            feed.num_logprobs = new.sampling_params.logprobs
            self._feeds[new.req_id] = feed
        old = scheduled.scheduled_cached_reqs
        for name, start, added in zip(
            old.req_ids, old.num_computed_tokens, old.new_block_ids, strict=True
        ):
            self._feeds[name].start = start
            self._feeds[name].kv_blocks += added[0] if added else ()

    def _logprobs(self, burst: Burst, count: int) -> LogprobsLists:
        """Score each feed's sampled token and its `count` likeliest, at each step."""
        scores = torch.stack(burst.logits, 1).flatten(0, 1)
        if self.model_config.logprobs_mode != "raw_logits":
            scores = scores.log_softmax(1)
        unused: Sequence[int] = [0] * len(burst.logits)
        drawn = torch.tensor([own or unused for own in burst.tokens], device=scores.device)
        ids = torch.cat([drawn.view(-1, 1), scores.topk(count).indices], 1)
        values = scores.gather(1, ids)
        ranks = (scores >= values[:, :1]).sum(1)
        starts = list(range(0, len(scores), len(unused)))
        return LogprobsLists(*(part.cpu().numpy() for part in (ids, values, ranks)), starts)
