import numpy as np
import pytest
import torch

from cosyvoice_vllm.checkpoint.config import SamplingConfig
from cosyvoice_vllm.core.errors import EngineError
from cosyvoice_vllm.lm.backend import LmRequest, speech_only
from cosyvoice_vllm.lm.sampling import Row, probabilities, recent_tokens, sample, sample_rows
from cosyvoice_vllm.lm.slot_sampler import SlotSampler
from tests.paths import GOLDEN

CONFIG = SamplingConfig(top_p=0.8, top_k=25, window=10, min_repeats=1, num_speech=6561, eos=6561)
EOS, UNUSED, FILL = 6561, 6562, 6563
RAS = np.load(GOLDEN / "ras.npz")
CASES = sorted({key.split(".")[0] for key in RAS})
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def draw(logits, history, may_end, draws):
    count = len(draws)
    recent = torch.tensor([recent_tokens(history, CONFIG)]).expand(count, -1)
    return sample(logits.expand(count, -1), recent, torch.full((count,), may_end), draws, CONFIG)


def evenly(count):
    return (torch.arange(count, dtype=torch.float64) + 0.5) / count


@pytest.mark.parametrize("case", CASES)
def test_draws_follow_upstreams_distribution(case):
    logits, history = torch.from_numpy(RAS[f"{case}.logits"]), RAS[f"{case}.history"].tolist()
    tokens = draw(logits, history, not RAS[f"{case}.ban_eos"], evenly(500))
    drawn = np.bincount(tokens, minlength=len(logits)).cumsum() / 500
    assert np.abs(drawn - RAS[f"{case}.probs"].cumsum()).max() < 1 / 500


@pytest.mark.parametrize("may_end", [False, True])
def test_control_ids_are_masked_by_phase(may_end):
    logits = torch.zeros(6564)
    logits[[EOS, UNUSED, FILL]] = torch.tensor([40.0, 60.0, 60.0])
    tokens = draw(logits, [], may_end, torch.tensor([0.0, 0.5, 1 - 2**-53], dtype=torch.float64))
    assert tokens.tolist() == ([EOS] * 3 if may_end else [0, 12, 24])


def test_a_certain_token_is_still_not_repeated():
    logits = torch.full((1, 6564), -80.0)
    logits[0, [7, 8, 9]] = torch.tensor([80.0, 0.0, 0.0])
    p = probabilities(logits, torch.tensor([recent_tokens([7], CONFIG)]), CONFIG)[0]
    assert p[[7, 8, 9]].tolist() == pytest.approx([0, 0.5, 0.5])


def test_logits_that_are_not_finite_become_an_error(demo):
    tokens = draw(torch.full((6564,), torch.nan), [], True, evenly(1)).tolist()
    with pytest.raises(EngineError, match="not finite"):
        speech_only(tokens, demo.config.lm.vocabulary)


@pytest.mark.parametrize("device", DEVICES)
def test_the_device_sampler_draws_what_the_host_sampler_draws(device):
    """Few likely tokens, so the window matters; and prompts that hold them, which must not."""
    requests = [
        LmRequest(
            (3, 4, 5) * (row + 1), seed=row, min_tokens=4 * row, max_tokens=25, history=history
        )
        for row, history in enumerate([(), (3, 4), tuple(range(12))])
    ]
    slots, token_ids = [4, 0, 2], torch.zeros(6, 64, dtype=torch.int32, device=device)
    sampler, rows = SlotSampler(CONFIG, 6564, token_ids), [Row(request, []) for request in requests]
    for slot, request in zip(slots, requests, strict=True):
        sampler.assign(slot, request)
    generator = torch.Generator().manual_seed(0)
    for _ in range(25):
        sequences = [[*row.request.prompt, *row.generated] for row in rows]
        for slot, sequence in zip(slots, sequences, strict=True):
            token_ids[slot, : len(sequence)] = torch.tensor(sequence)
        logits = torch.randn(3, 6564, generator=generator)
        logits[:, [*range(12), EOS]] += 9
        positions = torch.tensor([len(sequence) - 1 for sequence in sequences], device=device)
        expected = sample_rows(logits, rows, CONFIG).tolist()
        assert (
            sampler(logits.to(device), torch.tensor(slots).to(device), positions).tolist()
            == expected
        )
        for row, token in zip(rows, expected, strict=True):
            row.generated.append(token)
