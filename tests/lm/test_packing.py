"""The LM's packed weights on a CPU: each product, and the two backends' networks on them."""

import pytest
import torch

from cosyvoice_vllm.checkpoint.lm_weights import read_lm_weights
from cosyvoice_vllm.lm import packing
from cosyvoice_vllm.lm.backend import LmRequest
from cosyvoice_vllm.lm.paged.bursts import Feed
from cosyvoice_vllm.lm.paged.network import PagedQwen
from cosyvoice_vllm.lm.paged.ops import Ops
from cosyvoice_vllm.lm.paged.runner import Runner
from cosyvoice_vllm.lm.qwen import KvCache, PackedQwen, Qwen
from cosyvoice_vllm.lm.sampling import Row

CPU = torch.device("cpu")
# The relative rms error that rounding a Gaussian matrix gives, with some room.
BOUNDS = {torch.float16: 5e-4, torch.int8: 0.012}


@pytest.fixture(params=["fbgemm", "portable"])
def library(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(packing, "has_fbgemm", lambda: False)
    elif not packing.has_fbgemm():
        pytest.skip("needs an x86 CPU")


def relative_error(result, expected):
    return float((result - expected).norm() / expected.norm())


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("num_rows", [1, 3, 40])
def test_a_product_loses_only_the_weights_rounding(library, dtype, num_rows):
    """Like a trained LM's, the inputs have an outlier, and rows beyond float16's range."""
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(200, 896, generator=generator) / 30
    weight[:, 7] = 0  # so that the outlier cannot hide what becomes of the other inputs
    weight[11] = 0
    gain = torch.rand(896, generator=generator) + 0.5
    x = torch.randn(num_rows, 896, generator=generator)
    x[:, 7] = 100
    x[0] *= 1e5
    before = weight.clone()
    result = packing.pack(weight, dtype, gain)(x)
    assert result.dtype == torch.float32
    assert torch.equal(weight, before)
    for row, expected in zip(result, (x * gain) @ weight.T, strict=True):
        assert relative_error(row, expected) < BOUNDS[dtype]


@pytest.mark.parametrize("dtype", BOUNDS)
def test_a_row_does_not_depend_on_its_neighbours(library, dtype):
    generator = torch.Generator().manual_seed(0)
    product = packing.pack(torch.randn(64, 128, generator=generator), dtype)
    x = torch.randn(4, 128, generator=generator)
    x[1], x[2], x[3] = 1e4 * x[1], 0, torch.nan
    together = product(x)
    torch.testing.assert_close(together[:1], product(x[:1]), rtol=1e-3, atol=1e-5)
    assert not together[2].any()
    assert together[3].isnan().all()


@pytest.mark.parametrize(
    ("dtype", "from_float32", "between"), [(torch.float16, 2e-3, 1e-5), (torch.int8, 0.04, 2e-3)]
)
def test_both_backends_round_alike_and_take_new_weights(demo, dtype, from_float32, between):
    config = demo.config.lm
    stored = read_lm_weights(demo)
    weights = {name: 1.01 * tensor for name, tensor in stored.items()}  # no longer float16's values
    prompt = (config.vocabulary.sos, *range(40), config.vocabulary.task)

    def logits(model):
        cache = KvCache()
        model.feed([(prompt[:-1], cache)])
        return model.logits(model.feed([(prompt[-1:], cache)])[0])

    paged = PagedQwen(config, torch.float32, dtype)
    paged.load_weights(stored.items())
    paged.load_weights(weights.items())
    feed = Feed(Row(LmRequest(prompt, 0, 1, 1), []), [1, 0], end=len(prompt))
    (served,) = Runner(paged, Ops(), paged.new_cache(2, 32), 1, 64).run([feed], 1, True).logits
    packed = PackedQwen(config, stored, dtype)
    packed.set_weights(weights)
    assert relative_error(served, logits(packed)) < between
    exact = logits(Qwen(config, weights, CPU, torch.float32))
    assert 1e-5 < relative_error(served, exact) < from_float32
