"""Both workers' code for a GPU draws the tokens that the plain LM draws on a CPU."""

from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cosyvoice_vllm.checkpoint.lm_weights import read_lm_weights
from cosyvoice_vllm.lm import sampling
from cosyvoice_vllm.lm.backend import MAX_CONTEXT, LmRequest, Probe, Rule
from cosyvoice_vllm.lm.paged.network import PagedQwen
from cosyvoice_vllm.lm.qwen import KvCache, Qwen
from cosyvoice_vllm.lm.sampling import Row, sample_rows
from cosyvoice_vllm.lm.vllm_backend import handover
from tests.gpu.planting import plant
from tests.gpu.pretend import GPU, Fault, pretend_gpu

CPU = torch.device("cpu")
NUM_TOKENS = 10
RULES = pytest.mark.parametrize("rule", [None, Rule(0.7, 0.9, 50, 2)], ids=["plain", "own rule"])


def make_requests(folder, rule):
    vocabulary = folder.config.lm.vocabulary
    text = [vocabulary.text_offset + 300 + 7 * index for index in range(28)]
    first, second = (
        LmRequest((vocabulary.sos, *text[:count], vocabulary.task), count, 40, NUM_TOKENS, (5, 6))
        for count in (28, 9)
    )
    return [replace(first, probe=Probe((1,), (2, 3, 4))), replace(second, rule=rule)]


def reference(folder, request):
    """The tokens, the logits that each was drawn from, and the probe's peaks."""
    model = Qwen(folder.config.lm, read_lm_weights(folder), CPU, torch.float32)
    cache = KvCache()
    row = Row(request, [])
    logits = []
    peaks = []
    for _ in range(NUM_TOKENS):
        (hidden,) = model.feed([(row.generated[-1:] or request.prompt, cache)])
        logits.append(model.logits(hidden[-1]))
        row.generated += sample_rows(logits[-1][None], [row], folder.config.lm.sampling).tolist()
        peaks += [cache.peaks(request.probe)] if request.probe else []
    return SimpleNamespace(tokens=row.generated, logits=torch.stack(logits), peaks=peaks)


def sampling_params(request):
    from vllm import SamplingParams

    return SamplingParams(extra_args=request and handover.to_extra_args(request), logprobs=0)


def run_device_sampler(folder, requests, logits):
    """Call it as vLLM's Model Runner V2 does, beside a request that is not ours."""
    from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext

    from cosyvoice_vllm.lm.vllm_backend.device_sampler import DeviceSampler

    hf_config = SimpleNamespace(cosyvoice=asdict(folder.config.lm))
    config = SimpleNamespace(model_config=SimpleNamespace(hf_config=hf_config))
    params = [sampling_params(request) for request in (*requests, None)]
    slots = np.array([2, 0, 1])
    lengths = np.array([*(len(request.prompt) for request in requests), 1])
    with pretend_gpu() as counts:
        token_ids = torch.zeros(3, 64, dtype=torch.int32, device=GPU)
        states = SimpleNamespace(max_num_reqs=3, all_token_ids=SimpleNamespace(gpu=token_ids))
        sampler = DeviceSampler(config, states)
        assert list(map(sampler.add_request, slots.tolist(), params)) == [True, True, False]

        def apply(scores, rows, step):
            own = torch.tensor(slots[rows], dtype=torch.int32, device=GPU)
            ends = lengths[rows] + step
            positions = torch.tensor(ends - 1, device=GPU)
            context = LogitsContext(own, own, slots[rows], own, own, positions, ends)
            scores = scores[rows].to(GPU)
            num_waits = counts["waits"]
            result = sampler.apply(scores, context)
            assert counts["waits"] == num_waits or 2 in rows  # ours alone never hold the host up
            token_ids[own, positions + 1] = result.argmax(1).int()
            return result.cpu()

        tokens = []
        for step in range(NUM_TOKENS):
            scores = torch.stack([*(own[step] for own in logits), logits[0][0]])
            result = apply(scores, [0, 1, 2] if step % 2 else [0, 1], step)
            tokens.append(result[:2].argmax(1).tolist())
        assert result[2].equal(scores[2])
        assert apply(scores, [2], 0)[0].equal(scores[2])
    return np.transpose(tokens).tolist()


@RULES
@pytest.mark.parametrize("family", ["cosyvoice2", "cosyvoice3"])
def test_the_sampler_of_vllms_worker_draws_the_references_tokens(folders, family, rule):
    folder = folders[family]
    requests = make_requests(folder, rule)
    expected = [reference(folder, request) for request in requests]
    tokens = run_device_sampler(folder, requests, [own.logits for own in expected])
    assert tokens == [own.tokens for own in expected]


def test_a_host_tensor_in_the_samplers_graph_is_caught(demo, monkeypatch):
    right = "torch.arange(num_outputs, device=p.device)"
    plant(monkeypatch, sampling, "probabilities", right, "torch.arange(num_outputs).to(p.device)")
    with pytest.raises(Fault, match="during a capture"):
        run_device_sampler(demo, make_requests(demo, None), [])


def start_burst_worker(worker, folder):
    """Take the worker through vLLM's start-up calls, with the model loaded by hand."""
    worker.device_config = SimpleNamespace(device=GPU)
    worker.cache_config = SimpleNamespace(block_size=32)
    worker.model_config = SimpleNamespace(max_model_len=MAX_CONTEXT, logprobs_mode="raw_logprobs")
    worker.scheduler_config = SimpleNamespace(max_num_seqs=4, max_num_batched_tokens=48)
    worker.init_device()
    with GPU:
        worker._model = PagedQwen(folder.config.lm, torch.float32)
    worker._model.load_weights(read_lm_weights(folder).items())
    worker.initialize_from_config(SimpleNamespace(num_blocks=6))
    worker.compile_or_warm_up_model()


def schedule(requests, params, made):
    """What vLLM's scheduler sends: the prompts at first, and then each request's last token."""
    new = [
        SimpleNamespace(
            req_id=name,
            sampling_params=params[name],
            prefill_token_ids=list(request.prompt),
            block_ids=[kv_blocks],
            num_computed_tokens=0,
        )
        for (name, request), kv_blocks in zip(requests.items(), ([4, 1], [2, 5]), strict=True)
        if not made[name]
    ]
    old = [name for name in requests if made[name]]
    return SimpleNamespace(
        finished_req_ids=[],
        scheduled_new_reqs=new,
        scheduled_cached_reqs=SimpleNamespace(
            req_ids=old,
            num_computed_tokens=[len(requests[name].prompt) + len(made[name]) - 1 for name in old],
            new_block_ids=[None] * len(old),
        ),
        num_scheduled_tokens={
            name: 1 if made[name] else len(request.prompt) for name, request in requests.items()
        },
    )


@RULES
@pytest.mark.parametrize(("family", "card"), [("cosyvoice2", 90), ("cosyvoice3", 75)])
def test_our_worker_draws_the_references_tokens(folders, family, card, rule):
    from cosyvoice_vllm.lm.vllm_backend.worker import BurstWorker

    folder = folders[family]
    requests = dict(zip("ab", make_requests(folder, rule), strict=True))
    params = {name: sampling_params(request) for name, request in requests.items()}
    made = {name: [] for name in requests}
    peaks = []
    with pretend_gpu(card) as counts:
        worker = object.__new__(BurstWorker)
        start_burst_worker(worker, folder)
        counts.clear()
        while len(made["a"]) < NUM_TOKENS:
            output = worker.execute_model(schedule(requests, params, made))
            peaks += output.peaks["a"]
            for name, tokens in zip(output.req_ids, output.sampled_token_ids, strict=True):
                made[name] += tokens
    assert counts["replays"] == NUM_TOKENS * (1 if rule else 2)
    expected = {name: reference(folder, request) for name, request in requests.items()}
    assert made == {name: own.tokens for name, own in expected.items()}
    assert peaks == expected["a"].peaks
