import asyncio
from dataclasses import replace

import pytest
import torch

from cosyvoice_vllm.core.errors import EngineError
from cosyvoice_vllm.lm.backend import LmRequest
from cosyvoice_vllm.lm.qwen import Qwen
from cosyvoice_vllm.lm.torch_backend import TorchBackend


@pytest.fixture
def run(demo):
    def run(scenario):
        async def main():
            backend = TorchBackend(demo, torch.device("cpu"), torch.float32)
            try:
                return await scenario(backend)
            finally:
                await backend.close()

        return asyncio.run(main())

    return run


@pytest.fixture
def lm_request(demo):
    ids = demo.config.lm.vocabulary
    prompt = (ids.sos, *range(ids.text_offset + 300, ids.text_offset + 310), ids.task)
    return LmRequest(prompt, seed=5, min_tokens=30, max_tokens=30)


async def collect(backend, request):
    return [token async for piece in backend.generate(request) for token in piece]


def test_a_seed_gives_the_same_tokens_alone_in_a_batch_and_in_two_parts(run, lm_request):
    async def scenario(backend):
        alone = await collect(backend, lm_request)
        requests = lm_request, replace(lm_request, seed=6)
        batched, other = await asyncio.gather(*(collect(backend, request) for request in requests))
        start = await collect(backend, replace(lm_request, max_tokens=11))
        rest = LmRequest((*lm_request.prompt, *start), 5, 19, 19, tuple(start), first_draw=11)
        assert len(alone) == 30
        assert alone == batched == start + await collect(backend, rest)
        assert other != alone

    run(scenario)


def test_closing_a_request_aborts_it(run, lm_request):
    async def scenario(backend):
        pieces = backend.generate(lm_request)
        await anext(pieces)
        assert backend.num_requests == 1
        await pieces.aclose()
        assert backend.num_requests == 0

    run(scenario)


def test_an_error_reaches_the_caller_and_the_next_request_works(run, lm_request, monkeypatch):
    async def scenario(backend):
        with monkeypatch.context() as patch:
            patch.setattr(Qwen, "logits", lambda *_: 1 / 0)
            with pytest.raises(EngineError, match="division by zero"):
                await collect(backend, lm_request)
        assert len(await collect(backend, lm_request)) == 30

    run(scenario)


@pytest.mark.parametrize("bad_step", [0, 7])
def test_one_requests_failure_spares_the_others_in_its_step(run, lm_request, monkeypatch, bad_step):
    step, sizes = TorchBackend._step, []

    def poisoned(backend, batch):
        tokens = step(backend, batch)  # so the caches and the traces have already grown
        if any(s.row.request.seed == 13 and len(s.row.generated) == bad_step for s in batch):
            sizes.append(len(batch))
            raise ValueError("poison")
        return tokens

    async def scenario(backend):
        alone = await backend.trace(lm_request)
        monkeypatch.setattr(TorchBackend, "_step", poisoned)
        requests = lm_request, replace(lm_request, seed=13), lm_request
        before, bad, after = await asyncio.gather(
            *map(backend.trace, requests), return_exceptions=True
        )
        assert isinstance(bad, EngineError)
        assert sizes == [3, 1]
        for spared in (before, after):
            assert spared.outputs == alone.outputs
            assert spared.logprobs == pytest.approx(alone.logprobs, abs=1e-4)

    run(scenario)
