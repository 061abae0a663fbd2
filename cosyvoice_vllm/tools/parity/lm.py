"""The LM's layout and logits, the sampler, and the cut of silences."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from cosyvoice_vllm.checkpoint.prompt_format import LmPrompt
from cosyvoice_vllm.core.options import Interleaving
from cosyvoice_vllm.lm.backend import LmRequest
from cosyvoice_vllm.lm.interleaver import Interleaver
from cosyvoice_vllm.lm.sampling import probabilities, recent_tokens
from cosyvoice_vllm.tools.parity.gates import EXACT, PROBABILITIES, Comparison, compare
from cosyvoice_vllm.tools.parity.golden import Golden
from cosyvoice_vllm.tools.parity.subject import Subject


def check_lm(subject: Subject, golden: Golden) -> Iterator[Comparison]:
    """Compare the LM's input layout and logits with lm.npz."""
    config = subject.folder.config.lm
    for case in golden.cases():
        layout = None
        if case.has("input_table", "input_id"):
            offsets = np.array([config.vocabulary.sos, config.vocabulary.text_offset, 0])
            layout = (offsets[case["input_table"]] + case["input_id"]).tolist()
        if request := _our_request(subject, case):
            if layout is not None:
                yield compare(case.name("input_id"), request.prompt, layout, EXACT)
            for field, ours in (("min_len", request.min_tokens), ("max_len", request.max_tokens)):
                if case.has(field):
                    yield case.compare(field, ours, EXACT)
            layout = layout or list(request.prompt)
        if layout:
            yield from _check_steps(subject, case, layout)
            yield from _check_prefill(subject, case, layout)


def _our_request(subject: Subject, case: Golden) -> LmRequest | None:
    """Lay a case out as we would. One with `speech_token` is an interleaved training example."""
    is_example = case.has("speech_token")
    speech = "speech_token" if is_example else "prompt_speech_token"
    if not case.has("text_ids", "prompt_text_ids", speech):
        return None
    prompt = LmPrompt()  # where there is no prompt text, the text holds any system prompt
    if ids := tuple(case["prompt_text_ids"].tolist()):
        prompt = subject.folder.family.prompt_format.from_ids(ids, subject.tokenizer)
    prompt = replace(prompt, speech=tuple(case[speech].tolist()))
    mode = Interleaving.INTERLEAVE if is_example else Interleaving.SENTENCE
    interleaver = Interleaver(subject.folder.config.lm, prompt, mode)
    interleaver.add_text(case["text_ids"].tolist(), is_last=True)
    return interleaver.next_request(seed=0)


def _check_steps(subject: Subject, case: Golden, layout: list[int]) -> Iterator[Comparison]:
    greedy = case["greedy"].tolist() if case.has("greedy") else []
    expected = case["logits"][: len(greedy) + 1] if case.has("logits") else np.zeros(0)
    if not (num_steps := max(len(expected), len(greedy))):
        return
    logits = subject.loop.run(subject.backend.logits(layout, greedy[: num_steps - 1]))
    if len(expected):
        yield compare(case.name("logits"), logits[: len(expected)], expected, subject.gates.logits)
    # In half precision, close calls may flip.
    if greedy and subject.hardware.lm_weight_dtype == torch.float32:
        yield compare(case.name("greedy"), logits[: len(greedy)].argmax(1), greedy, EXACT)


def _check_prefill(subject: Subject, case: Golden, layout: list[int]) -> Iterator[Comparison]:
    if not case.has("prefill_top_logit") or not case["prefill_top_logit"].size:
        return
    expected = case["prefill_top_logit"]
    num_positions, count = expected.shape
    # A few more than the golden's, since rounding may reorder the last of them.
    values, ids = subject.loop.run(subject.backend.top_logits(layout[:num_positions], 4 * count))
    ours = values[:, :count]
    if case.has("prefill_top_id"):
        is_same = ids[:, None, :] == torch.from_numpy(case["prefill_top_id"])[:, :, None]
        ours = values[:, None, :].where(is_same, -torch.inf).amax(2)
    yield case.compare("prefill_top_logit", ours, subject.gates.logits)


def check_sampler(subject: Subject, golden: Golden) -> Iterator[Comparison]:
    """Compare the sampler's probabilities with ras.npz."""
    config = subject.folder.config.lm

    def distribution(logits: torch.Tensor, history: list[int]) -> torch.Tensor:
        recent = subject.tensor([recent_tokens(history, config.sampling)])
        return probabilities(logits[None], recent, config.sampling)[0].cpu()

    for case in golden.cases():
        if not case.has("logits", "ban_eos"):
            continue
        logits = subject.tensor(case["logits"].copy())
        if case["ban_eos"]:
            logits[config.vocabulary.num_speech] = -torch.inf  # the id that upstream bans
        if case.has("history", "probs"):
            ours = distribution(logits, case["history"].tolist())
            yield case.compare("probs", ours, PROBABILITIES)
        if case.has("nucleus_size"):
            yield case.compare("nucleus_size", distribution(logits, []).count_nonzero(), EXACT)


def check_silence(subject: Subject, path: Path) -> Iterator[Comparison]:
    """Compare the cut of silent tokens with silence.json."""
    golden = json.loads(path.read_bytes())
    config = subject.folder.config.silence
    for field, ours in (("silent_tokens", sorted(config.tokens)), ("max_run", config.max_run)):
        if field in golden:
            yield compare(f"{path.name} {field}", np.array(ours), golden[field], EXACT)
    for index, case in enumerate(golden.get("cases", ())):
        if "sampled" in case and "kept" in case:
            kept = [case["sampled"][at] for at in config.heard(case["sampled"])]
            yield compare(f"{path.name} case {index}", kept, case["kept"], EXACT)
