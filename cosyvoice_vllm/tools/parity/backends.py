"""Compares vLLM with the PyTorch reference on one text. It needs no golden files."""

import statistics
import unicodedata
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache
from itertools import zip_longest

import regex
import torch
from safetensors import safe_open

from cosyvoice_vllm.api.speech import Speech
from cosyvoice_vllm.checkpoint.folder import ModelFolder, open_folder
from cosyvoice_vllm.checkpoint.lm_weights import LM_FILE, convert_for_vllm, read_lm_weights
from cosyvoice_vllm.core.events import FinishReason
from cosyvoice_vllm.core.extras import needs_server
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.core.rollout import Rollout
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.engine.hardware import choose_hardware
from cosyvoice_vllm.proofreading.recogniser import Recogniser
from cosyvoice_vllm.text import split_text
from cosyvoice_vllm.tools.parity.gates import EXACT, Comparison, compare, logits_gate

_MAX_STANDARD_ERRORS = 4.0
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_UNIT = regex.compile(rf"[{_UNSPACED}]|[[\w']--[{_UNSPACED}]]+", regex.V1)


def compare_backends(
    settings: Settings, options: Options, text: str, num_seeds: int, asr_model: str | None
) -> Iterator[Comparison | str]:
    """Compare vLLM under `settings` with the unquantised PyTorch backend in float32."""
    served = replace(settings, backend="vllm", tokens_only=True)
    choose_hardware(served)  # refuses what cannot run, before anything is loaded
    recogniser = None if asr_model is None else Recogniser(asr_model)
    exact = replace(served, backend="torch", dtype="float32", engine_args={}, quantization=None)
    with closing(Engine(replace(exact, tokens_only=recogniser is None))) as reference:
        expected = reference.training.rollout(options, text, num_seeds).result()
        with closing(Engine(served)) as subject:
            info = subject.info()
            kind = " with ".join(filter(None, [info.lm_dtype, settings.quantization]))
            yield f"vllm in {kind} against torch in float32, on {info.device}"
            yield _conversion(open_folder(settings.model_dir, settings.llm_file))
            yield from compare_engines(subject, reference, options, text, expected, recogniser)


def compare_engines(
    subject: Engine,
    reference: Engine,
    options: Options,
    text: str,
    expected: Rollout,
    recogniser: Recogniser | None,
) -> Iterator[Comparison | str]:
    """Compare two loaded engines. `expected` is the reference's rollout of the text."""
    ours = subject.training.rollout(options, text, len(expected.samples)).result()
    yield f"input: {len(ours.text_ids)} text ids, {len(ours.prompt_tokens)} prompt speech tokens"
    yield compare("input text ids", ours.text_ids, expected.text_ids, EXACT)
    yield compare("input speech tokens", ours.prompt_tokens, expected.prompt_tokens, EXACT)
    forced = expected.samples[0].tokens
    rows, expected_rows = (
        torch.tensor(engine.training.distributions(options, text, forced).result())
        for engine in (subject, reference)
    )
    yield from _teacher_forcing(rows, expected_rows, getattr(torch, subject.info().lm_dtype))
    yield _divergence(ours, expected)
    yield from _lengths(ours, expected)
    if recogniser is not None:
        yield from _error_rates(recogniser, reference, options, text, torch=expected, vllm=ours)


def _divergence(ours: Rollout, expected: Rollout) -> str:
    steps: dict[int, int] = {}  # at which each sample first differs, if it does
    for index, (one, other) in enumerate(zip(ours.samples, expected.samples, strict=True)):
        is_same = [a == b for a, b in zip_longest(one.tokens, other.tokens)]
        if not all(is_same):
            steps[index] = is_same.index(False)
    count = len(ours.samples)
    summary = f"first divergence: {count - len(steps)} of {count} samples have the same tokens"
    if not steps:
        return summary
    index = min(steps, key=steps.__getitem__)
    return (
        f"{summary}; the others part after a median of {statistics.median(steps.values()):g} "
        f"tokens, and sample {index} first, after {steps[index]}"
    )


def _lengths(ours: Rollout, expected: Rollout) -> Iterator[Comparison | str]:
    lengths = []
    for name, rollout in (("torch", expected), ("vllm", ours)):
        own = [len(sample.tokens) for sample in rollout.samples]
        num_capped = sum(sample.reason == FinishReason.LENGTH for sample in rollout.samples)
        yield (
            f"lengths on {name}: mean {statistics.mean(own):.1f}, deviation "
            f"{statistics.stdev(own):.1f}, {min(own)} to {max(own)} tokens, {num_capped} cut short"
        )
        lengths.append(own)
    gap = abs(statistics.mean(lengths[0]) - statistics.mean(lengths[1]))
    error = sum(statistics.variance(own) / len(own) for own in lengths) ** 0.5
    # Lengths are whole tokens, so a few equal ones do not show a smaller spread than that.
    yield Comparison("mean length", "sigma", gap / max(error, 1), _MAX_STANDARD_ERRORS)


def _conversion(folder: ModelFolder) -> Comparison:
    with safe_open(convert_for_vllm(folder) / LM_FILE, "pt") as converted:
        error = max(
            float((converted.get_tensor(name) - tensor).abs().nan_to_num(torch.inf).max())
            for name, tensor in read_lm_weights(folder).items()
        )
    return Comparison(
        "input tables and weights, as converted for vLLM", "max", error, EXACT.largest
    )


def _teacher_forcing(
    rows: torch.Tensor, expected: torch.Tensor, dtype: torch.dtype
) -> Iterator[Comparison | str]:
    """Compare the logits of each step, which are log-probabilities up to a constant."""
    logits = (values - values.mean(1, keepdim=True) for values in (rows, expected))
    yield compare("logits under teacher forcing", next(logits), next(logits), logits_gate(dtype))
    divergence = (expected.exp() * (expected - rows)).sum(1).mean().clamp(min=0)
    num_same = int((rows.argmax(1) == expected.argmax(1)).sum())
    yield (
        f"the likeliest token is the same at {num_same} of {len(rows)} steps; "
        f"the mean KL divergence is {divergence:.2g} nats"
    )


def _error_rates(
    recogniser: Recogniser, engine: Engine, options: Options, text: str, **rollouts: Rollout
) -> Iterator[str]:
    """Report how many words of each backend's rollout the recogniser hears wrongly.

    One engine decodes the tokens of both, so only the LM differs.
    """
    with needs_server("[asr]"):
        from rapidfuzz.distance import Levenshtein
    words, language = units(text, options.language)

    @cache
    def hear(tokens: tuple[int, ...]) -> list[str]:
        if not tokens:
            return []
        speech = Speech.from_events(engine.decode(replace(options, streaming=False), [tokens]))
        (heard,) = recogniser.transcribe([speech.samples], speech.sample_rate, language)
        return units(heard, language)[0]

    for name, rollout in rollouts.items():
        num_errors = sum(Levenshtein.distance(words, hear(own.tokens)) for own in rollout.samples)
        count = len(words) * len(rollout.samples)
        yield f"Whisper on {name}: error rate {num_errors / max(count, 1):.1%} over {count} words"


def units(text: str, language: str | None) -> tuple[list[str], str]:
    """The words as they are spoken, a Chinese or Japanese character being one, and the language."""
    ends = split_text(text, language=language)
    spoken = unicodedata.normalize("NFKC", " ".join(end.text for end in ends)).casefold()
    words = _UNIT.findall(spoken.replace("’", "'"))
    return words, ends[0].language if ends else language or "en"
