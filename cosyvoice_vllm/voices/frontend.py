"""Runs a clip through the model folder's speech tokenizer and speaker model."""

import hashlib
import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cosyvoice_vllm.audio import Clip, Samples, resample
from cosyvoice_vllm.core.errors import ModelFolderError
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.voices.features import (
    ONNX_RATE,
    MelSettings,
    prompt_mel,
    speaker_features,
    tokenizer_features,
)
from cosyvoice_vllm.voices.limits import MAX_PROMPT_SECONDS, TOKENS_PER_SECOND, VoiceLimits
from cosyvoice_vllm.voices.onnx_model import OnnxModel
from cosyvoice_vllm.voices.transcript import NO_TRANSCRIPT

_TOKEN_SAMPLES = ONNX_RATE // TOKENS_PER_SECOND


class Frontend:
    def __init__(
        self,
        tokenizer: Path,
        speaker: Path,
        mel: MelSettings,
        limits: VoiceLimits,
        *,
        use_cuda: bool,
    ) -> None:
        self._mel = mel
        self._limits = limits
        self._tokenizer = OnnxModel(tokenizer, use_cuda=use_cuda)
        self._speaker = OnnxModel(speaker, use_cuda=False)  # as upstream runs it

    @cached_property
    def key(self) -> str:
        """Equal for models that make the same arrays from a clip.

        Stored voices hold it, and an imported one cannot be rebuilt: never change the recipe.
        """
        mel = self._mel
        sizes = [mel.sample_rate, mel.n_fft, mel.hop_size, mel.win_size, mel.num_mels]
        settings = [float(value) for value in (*sizes, mel.fmin, mel.fmax)]
        recipe = json.dumps([self._tokenizer.digest(), self._speaker.digest(), settings])
        return hashlib.sha256(recipe.encode()).hexdigest()

    @property
    def takes_clips(self) -> bool:
        return self._tokenizer.path.exists() and self._speaker.path.exists()

    @property
    def device(self) -> str:
        """Where the speech tokenizer runs: cuda or cpu, or nothing if the folder takes no clips."""
        if not self.takes_clips:
            return ""
        return "cuda" if self._tokenizer.is_on_cuda else "cpu"

    def warm_up(self) -> None:
        for model, num_inputs in ((self._tokenizer, 2), (self._speaker, 1)):
            if model.path.exists():
                model.load(num_inputs)

    def make_voice(self, clip: Clip, transcript: str) -> Voice:
        wav_16k = resample(clip.samples, clip.sample_rate, ONNX_RATE)
        # The tokenizer takes 30 s at most, which a clip's margins can pass.
        num_spare = max(0, len(wav_16k) - MAX_PROMPT_SECONDS * ONNX_RATE)
        parts = np.split(wav_16k, [num_spare]) if num_spare >= _TOKEN_SAMPLES else [wav_16k]
        tokens = np.concatenate([self._tokenize(part) for part in parts])
        embedding = self._speaker.run(speaker_features(wav_16k)[None])
        mel = prompt_mel(resample(clip.samples, clip.sample_rate, self._mel.sample_rate), self._mel)
        try:
            voice = self._limits.make_voice(embedding, tokens, mel)
        except ValueError as error:
            raise _mismatch(self._speaker, error) from error
        if transcript.strip():
            return replace(voice, transcript=transcript, warnings=clip.warnings)
        return replace(voice, warnings=(*clip.warnings, NO_TRANSCRIPT))

    def speech_tokens(self, clip: Clip) -> NDArray[np.int32]:
        return self._tokenize(resample(clip.samples, clip.sample_rate, ONNX_RATE))

    def _tokenize(self, wav_16k: Samples) -> NDArray[np.int32]:
        features = tokenizer_features(wav_16k)
        tokens = self._tokenizer.run(features[None], np.array([features.shape[1]], np.int32))
        try:
            return self._limits.make_tokens(tokens)
        except ValueError as error:
            raise _mismatch(self._tokenizer, error) from error


def _mismatch(model: OnnxModel, error: ValueError) -> ModelFolderError:
    return ModelFolderError(f"{model.path} does not belong to this model: {error}")
