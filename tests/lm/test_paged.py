"""The served LM against the reference, and its kernels against its plain operations."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cosyvoice_vllm.checkpoint.config import SamplingConfig
from cosyvoice_vllm.checkpoint.lm_weights import read_lm_weights
from cosyvoice_vllm.lm.backend import MAX_CONTEXT, LmRequest, Rule, Urgency
from cosyvoice_vllm.lm.paged.bursts import MAX_STEPS, Feed, burst_length
from cosyvoice_vllm.lm.paged.network import PagedQwen
from cosyvoice_vllm.lm.paged.ops import HISTORY, MIN_DRAWN, NO_POSITION, NUM_DRAWN, Batch, Ops
from cosyvoice_vllm.lm.paged.runner import Runner
from cosyvoice_vllm.lm.qwen import KvCache, Qwen
from cosyvoice_vllm.lm.sampling import Row, recent_tokens, sample_rows
from tests.paths import GOLDEN

HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")
BLOCK = 32
CONFIG = SamplingConfig(top_p=0.8, top_k=25, window=10, min_repeats=1, num_speech=6561, eos=6561)
RAS = np.load(GOLDEN / "ras.npz")

pytestmark = [pytest.mark.gpu] if HAS_GPU else []


@pytest.fixture(scope="module")
def kernels():
    pytest.importorskip("triton")
    from cosyvoice_vllm.lm.paged.kernels import TritonOps

    return TritonOps(DEVICE)


@pytest.fixture(scope="module")
def weights(demo):
    return read_lm_weights(demo)


@pytest.fixture
def runner(demo, weights, request):
    """With the kernels and graphs on a GPU. Whatever it reads before writing is NaN."""
    with DEVICE:
        model = PagedQwen(demo.config.lm, torch.float32)
    model.load_weights(weights.items())
    ops = request.getfixturevalue("kernels") if HAS_GPU else Ops()
    with torch.cuda.stream(torch.cuda.Stream() if HAS_GPU else None):
        yield Runner(model, ops, model.new_cache(16, BLOCK).fill_(torch.nan), 4, 128)


def expected_tokens(demo, weights, request, count):
    model = Qwen(demo.config.lm, weights, torch.device("cpu"), torch.float32)
    cache, row = KvCache(), Row(request, [])
    for _ in range(count):
        (hidden,) = model.feed([(row.generated[-1:] or request.prompt, cache)])
        logits = model.logits(hidden[-1:])
        row.generated += sample_rows(logits, [row], demo.config.lm.sampling).tolist()
    return row.generated


def advance(runner, feeds, num_steps):
    for feed in feeds:
        feed.start, feed.end = feed.end, len(feed.row.request.prompt) + len(feed.row.generated)
    for feed, tokens in zip(feeds, runner.run(feeds, num_steps).tokens, strict=True):
        feed.row.generated += tokens
        feed.end += num_steps - 1


@pytest.mark.parametrize("rule", [None, Rule(0.7, 0.9, 50, 2)])
def test_bursts_of_any_length_and_company_draw_the_references_tokens(demo, weights, runner, rule):
    vocabulary = demo.config.lm.vocabulary
    text = [vocabulary.text_offset + 300 + 7 * index for index in range(60)]
    requests = [
        LmRequest((vocabulary.sos, *text[:count], vocabulary.task), count, 40, 40, (5, 6))
        for count in (60, 27, 9)
    ]
    requests[1] = replace(requests[1], rule=rule)
    long, other, late = feeds = [
        Feed(Row(request, []), blocks)
        for request, blocks in zip(requests, ([9, 2, 7], [1, 8, 3], [4, 6]), strict=True)
    ]
    long.end = 40  # the first part of its prompt
    assert runner.run([long], 1).tokens == [[]]
    advance(runner, [other, long], 3)
    advance(runner, [long, late, other], MAX_STEPS)
    advance(runner, [late, long], 1)
    advance(runner, feeds, MAX_STEPS)
    for feed in feeds:
        made = feed.row.generated
        assert made == expected_tokens(demo, weights, feed.row.request, len(made))
    assert [len(feed.row.generated) for feed in feeds] == [20, 19, 17]


def feed_with(num_made=0, num_fed=10, **fields):
    request = LmRequest((0,) * 10, 0, 0, **{"max_tokens": 200, **fields})
    return Feed(Row(request, [0] * num_made), [], end=num_fed + num_made)


@pytest.mark.parametrize(
    ("feeds", "context", "step_seconds", "length"),
    [
        ([feed_with()], MAX_CONTEXT, 0.001, MAX_STEPS),
        ([feed_with(), feed_with(8, urgency=Urgency(True, 13))], MAX_CONTEXT, 0.001, 5),
        ([feed_with(13, urgency=Urgency(True, 13))], MAX_CONTEXT, 0.001, MAX_STEPS),
        ([feed_with(198), feed_with(max_tokens=3)], MAX_CONTEXT, 0.001, 3),
        ([feed_with(), feed_with(num_fed=4)], MAX_CONTEXT, 0.001, 1),
        ([feed_with(50)], 64, 0.001, 4),
        ([feed_with()], MAX_CONTEXT, 0.015, 2),
        ([feed_with()], MAX_CONTEXT, 1.0, 1),
    ],
)
def test_a_burst_ends_when_someone_waits_for_it(feeds, context, step_seconds, length):
    assert burst_length(feeds, context, step_seconds) == length


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float16, 2e-2)])
@pytest.mark.parametrize("num_spare", [1, 40, 200, 1000] if HAS_GPU else [1])
def test_a_layers_kernels(demo, kernels, dtype, tolerance, num_spare):
    """A decoding row, a prompt that goes on across a block's end, and spare inputs."""
    config = replace(demo.config.lm, num_layers=1, width=384, num_heads=6, mlp_width=200)
    model, generator = PagedQwen(config, dtype), torch.Generator().manual_seed(0)

    def tensors(model):
        (layer,) = model.layers
        others = layer.o_proj, layer.gate_up_proj, layer.down_proj
        qkv = layer.qkv_proj
        return model.embedding, qkv.weight, qkv.bias, *(other.weight for other in others)

    for buffer in tensors(model):
        buffer.copy_(torch.randn(buffer.shape, generator=generator) / buffer.shape[-1] ** 0.5)
    cache = torch.randn(model.new_cache(9, BLOCK).shape, generator=generator).to(dtype)
    cache[:, 0] = cache[:, 7, 13:] = torch.nan  # none of this may be read
    inputs = [(5, 140, 0), *((at, at, 1) for at in range(30, 35))]
    inputs = torch.tensor([*inputs, *[(0, NO_POSITION, -1)] * num_spare])
    blocks = torch.tensor([[3, 1, 8, 5, 7, 0], [6, 2, 0, 0, 0, 0]])

    def run(ops, device, dtype):
        own, table = cache.to(device, dtype, copy=True), inputs.to(device)
        with torch.device(device):
            copy = PagedQwen(config, dtype)
        for target, source in zip(tensors(copy), tensors(model), strict=True):
            target.copy_(source)
        batch = Batch(table, table, blocks.to(device), table)
        hidden = copy(table[:, 0], table[:, 1], ops, own, batch)
        return hidden[:6].float().cpu(), own.float().cpu()

    result, expected = run(kernels, DEVICE, dtype), run(Ops(), "cpu", torch.float32)
    torch.testing.assert_close(result, expected, atol=tolerance, rtol=tolerance, equal_nan=True)


def check_draws(kernels, logits, history, may_end, draws):
    count = len(draws)
    rows = torch.zeros(count, HISTORY + CONFIG.window + MAX_STEPS, dtype=torch.int64)
    rows[:, NUM_DRAWN], rows[:, MIN_DRAWN] = 2, 2 if may_end else 3
    rows[:, HISTORY + 2 :][:, : CONFIG.window] = torch.tensor(recent_tokens(history, CONFIG))
    table = torch.zeros(count, MAX_STEPS, dtype=torch.float64)
    table[:, 2] = draws
    results = []
    for ops, device in ((kernels, DEVICE), (Ops(), "cpu")):
        parts = torch.zeros(count, 3, dtype=torch.int64), rows, rows, table
        batch = Batch(*(part.to(device, copy=True) for part in parts))
        ops.draw(logits.repeat(count, 1).to(device), batch, CONFIG)
        results.append((batch.inputs.tolist(), batch.rows.tolist()))
    assert results[0] == results[1]
    return [token for token, *_ in results[0][0]]


def evenly():
    count = 2000 if HAS_GPU else 6
    return (torch.arange(count, dtype=torch.float64) + 0.37) / count


@pytest.mark.parametrize("case", sorted({key.split(".")[0] for key in RAS}))
def test_the_kernel_draws_what_the_sampler_draws(kernels, case):
    logits, history = torch.from_numpy(RAS[f"{case}.logits"]), RAS[f"{case}.history"].tolist()
    check_draws(kernels, logits, history, not RAS[f"{case}.ban_eos"], evenly())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("peaks", "may_end", "tokens"),
    [
        ({7: 80, 8: 0, 9: 0}, True, {8, 9}),  # a certain token is still not repeated
        ({3: 0, 6561: 40, 6562: 60, 6563: 60}, True, {6561}),
        ({3: 0, 6561: 40, 6562: 60, 6563: 60}, False, {3}),
        ({3: torch.nan}, True, {6563}),
        ({3: torch.inf}, True, {6563}),
    ],
)
def test_the_kernel_at_the_extremes(kernels, peaks, may_end, tokens):
    logits = torch.full((6564,), -80.0)
    logits[list(peaks)] = torch.tensor(list(peaks.values()), dtype=torch.float32)
    assert set(check_draws(kernels, logits, [7], may_end, evenly())) == tokens
