"""Runs one short input through the reference and through the served networks, and compares them.

The reference is plain PyTorch in float32 on the CPU. It so shares no kernel, library or memory with
a GPU. Errors are relative, since trained weights have larger activations than seeded ones.
"""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from cosyvoice_vllm.acoustic.batching import Batcher, Mel, Samples
from cosyvoice_vllm.acoustic.blocks import Run
from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.checkpoint.lm_weights import read_lm_weights
from cosyvoice_vllm.core.errors import EngineError
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.lm.backend import Backend, LmRequest
from cosyvoice_vllm.lm.qwen import KvCache, Qwen
from cosyvoice_vllm.lm.sampling import Row, sample_rows

LOGITS = "LM logits"
DRAWS = "LM sampling"
WHOLE_MEL = "Mel, whole"
CACHED_MEL = "Mel, through the cache"
WAVEFORM = "Waveform"

_log = logging.getLogger(__name__)
_PROMPT_TOKENS = 15
_LAST_BLOCK_TOKENS = 20  # after one whole block: too few, so that the attention mask has to cut
_TEXT_IDS = range(300, 400, 10)
_LM_STEPS = 12  # more than one burst


class _MappedQwen(Qwen):
    """The plain LM, which reads float32 weights straight from their mapped file."""

    def set_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Keep the tensors as they are, with no copy of those that are float32."""
        self._weights = {name: tensor.float() for name, tensor in weights.items()}


class Reference:
    """The test input, and what the reference makes of it. It keeps none of the weights."""

    def __init__(
        self, folder: ModelFolder, voice: Voice, load_plain: Callable[[], Batcher] | None
    ) -> None:
        """Compute the outputs. `load_plain` loads the reference flow and vocoder, if they serve."""
        self._config = folder.config
        vocabulary = self._config.lm.vocabulary
        # Real speech, from past the clip's leading silence. Random tokens fill what it lacks.
        count = self._config.flow.block_tokens + _LAST_BLOCK_TOKENS
        start = max(0, len(voice.tokens) - count) // 2
        filler = np.random.default_rng(0).integers(vocabulary.num_speech, size=count)
        tokens = [*voice.tokens[start:].tolist(), *filler.tolist()][:count]
        prompt = voice.tokens[start:][:_PROMPT_TOKENS]
        frames = self._config.flow.frames_per_token
        voice = Voice(voice.embedding, prompt, voice.mel[start * frames :][: len(prompt) * frames])
        self._run = Run(voice, tokens[len(prompt) :], end_block=2)

        text = [vocabulary.text_offset + token for token in _TEXT_IDS]
        self._request = LmRequest(
            prompt=(vocabulary.sos, *text, vocabulary.task, *tokens[:-_LM_STEPS]),
            seed=0,
            min_tokens=_LM_STEPS,
            max_tokens=_LM_STEPS,
            forced=tuple(tokens[-_LM_STEPS:]),
        )
        self._logits = _reference_logits(folder, self._request)
        _check_finite(self._logits, "LM")
        if load_plain is not None:  # only now, so that its memory does not add to the LM's
            plain = load_plain()
            plain.start(num_pages=0)
            (mel,) = plain.render([self._run]).mels
            self._mel = mel
            (self._samples,) = _vocode(plain, mel, copies=1)
            _check_finite(mel, "flow")
            _check_finite(self._samples, "vocoder")

    async def lm_errors(self, backend: Backend) -> dict[str, float]:
        """Measure the LM's logits under teacher forcing, and the share of its tokens misdrawn."""
        request = replace(self._request, forced=())
        try:
            forced = await backend.trace(self._request, with_rows=True)
            drawn = await backend.trace(request, with_rows=True)
        except EngineError as error:  # which is how a backend reports logits that are not finite
            _log.warning("The LM failed on the test input: %s", error)
            return {LOGITS: math.inf}
        rows = [Row(request, drawn.outputs[:step]) for step in range(len(drawn.outputs))]
        expected = sample_rows(torch.tensor(drawn.rows), rows, self._config.lm.sampling)
        return {
            LOGITS: _relative_error(_centred(forced.rows), _centred(self._logits)),
            DRAWS: float(np.mean(expected.numpy() != drawn.outputs)),
        }

    def flow_errors(self, acoustic: Batcher) -> dict[str, float]:
        """Measure the mel of both blocks at once, and of the second after the first's page."""
        run = self._run
        config = self._config.flow
        mel = self._mel
        level = mel.mean()
        # Each of a GPU's batch sizes has its own graph and tiles, so copies of the run fill each.
        counts = {1, *(size // run.num_blocks for size in acoustic.spec.block_counts)} - {0}
        wholes = [own for count in counts for own in acoustic.render([run] * count).mels]

        known = config.block_tokens + config.lookahead_tokens - len(run.voice.tokens)
        acoustic.render([Run(run.voice, run.tokens[:known], end_block=1, new_pages=[0])])
        (cached,) = acoustic.render([replace(run, past_pages=[0])]).mels
        return {
            WHOLE_MEL: _worst([own - level for own in wholes], mel - level),
            CACHED_MEL: _relative_error(cached - level, mel[config.block_frames :] - level),
        }

    def vocoder_errors(self, acoustic: Batcher) -> dict[str, float]:
        """Measure the waveform from the reference's mel, so that the flow's error stays out."""
        spec = acoustic.spec
        frames = len(self._mel) + spec.geometry.gap
        sizes = spec.frame_counts if spec.block_counts else ()
        counts = {1, *(size // frames for size in sizes)} - {0}
        waves = [own for count in counts for own in _vocode(acoustic, self._mel, count)]
        return {WAVEFORM: _worst(waves, self._samples)}


def _reference_logits(folder: ModelFolder, request: LmRequest) -> NDArray[np.float32]:
    weights = read_lm_weights(folder)
    model = _MappedQwen(folder.config.lm, weights, torch.device("cpu"), torch.float32)
    (hidden,) = model.feed([((*request.prompt, *request.forced[:-1]), KvCache())])
    return model.logits(hidden[-len(request.forced) :]).numpy()


def _check_finite(output: NDArray, network: str) -> None:
    if not np.isfinite(output).all():
        raise EngineError(
            f"The {network}'s weights give output that is not finite, even in float32."
        )


def _vocode(acoustic: Batcher, mel: Mel, copies: int) -> list[Samples]:
    streams = [acoustic.new_stream() for _ in range(copies)]
    for stream in streams:
        stream.push(mel, is_last=True)
    return [samples for _, samples in acoustic.vocode(streams)]


def _centred(rows: ArrayLike) -> NDArray[np.float64]:
    """Take each row's mean off, which makes logits and log-probabilities the same."""
    values = np.asarray(rows, np.float64)
    return values - values.mean(1, keepdims=True)


def _worst(copies: list[NDArray], expected: NDArray) -> float:
    return max(_relative_error(own, expected) for own in copies)


def _relative_error(served: NDArray, expected: NDArray) -> float:
    """The rms of the difference over the rms of `expected`. Anything not finite gives infinity."""
    with np.errstate(all="ignore"):
        error = float(np.linalg.norm(served - expected) / np.linalg.norm(expected))
    return error if math.isfinite(error) else math.inf
