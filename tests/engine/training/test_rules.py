import pytest
import torch

from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.lm.backend import LmRequest, Rule
from cosyvoice_vllm.lm.sampling import (
    Row,
    model_rule,
    probabilities,
    recent_tokens,
    requested_rule,
    sample_rows,
)
from cosyvoice_vllm.lm.slot_sampler import SlotSampler
from tests.lm.test_sampling import CASES, CONFIG, DEVICES, EOS, RAS


def distribution(logits, history, rule):
    recent = torch.tensor([recent_tokens(history, CONFIG)])
    return probabilities(logits[None], recent, CONFIG, torch.tensor([rule], dtype=torch.float64))[0]


@pytest.mark.parametrize("case", CASES)
def test_the_models_rule_given_by_a_request_is_upstreams(case):
    logits = torch.from_numpy(RAS[f"{case}.logits"])
    if RAS[f"{case}.ban_eos"]:
        logits[EOS] = -torch.inf
    ours = distribution(logits, RAS[f"{case}.history"].tolist(), model_rule(CONFIG))
    assert ours.numpy() == pytest.approx(RAS[f"{case}.probs"], abs=1e-6)


def test_without_limits_or_the_repetition_rule_it_is_the_softmax():
    logits = 3 * torch.randn(6564, generator=torch.Generator().manual_seed(0))
    rule = requested_rule(
        Options(temperature=0.7, top_p=1, top_k=0, repetition_aware=False), CONFIG
    )
    ours = distribution(logits, [int(logits.argmax())], rule)
    assert torch.allclose(ours, (logits.double() / 0.7).softmax(0), atol=1e-12)


def test_a_tiny_temperature_still_leaves_a_second_draw():
    logits = torch.arange(6564.0)
    ours = distribution(logits, [6563], requested_rule(Options(temperature=1e-9), CONFIG))
    assert ours[6563] == 0
    assert ours.sum() == pytest.approx(1)


def test_options_that_repeat_the_models_rule_are_plain():
    assert requested_rule(Options(), CONFIG) is None
    assert requested_rule(Options(top_k=25, top_p=0.8, temperature=1), CONFIG) is None


@pytest.mark.parametrize("device", DEVICES)
def test_the_device_sampler_follows_each_slots_own_rule(device):
    forced = (5, 6560, 5, 0, 1, 2, 3, EOS)
    kinds = [
        {},
        {"rule": Rule(1.5, 0.95, 300, 99)},
        {"rule": Rule(0.5, 1, 2, 1)},
        {"forced": forced},
    ]
    rows = [Row(LmRequest((3,), 7, 8, 8, **kind), []) for kind in kinds]
    token_ids = torch.full((4, 16), 3, dtype=torch.int32, device=device)
    sampler, slots = SlotSampler(CONFIG, 6564, token_ids), torch.arange(4, device=device)
    for slot, row in enumerate(rows):
        sampler.assign(slot, row.request)
    generator = torch.Generator().manual_seed(0)
    for step in range(8):
        logits = torch.randn(6564, generator=generator).repeat(4, 1)
        logits[:, :6] += 8
        tokens = sampler(logits.to(device), slots, torch.full_like(slots, step), are_plain=False)
        assert tokens.tolist() == sample_rows(logits, rows, CONFIG).tolist()
        token_ids[:, step + 1] = tokens
        for row, token in zip(rows, tokens.tolist(), strict=True):
            row.generated.append(token)
    assert tuple(rows[3].generated) == forced
    assert len({tuple(row.generated) for row in rows}) == 4
