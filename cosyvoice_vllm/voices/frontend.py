"""Runs a clip through the model folder's speech tokenizer and speaker model."""

import hashlib
import json
import logging
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cosyvoice_vllm.audio import Clip, Samples, read_clip, resample
from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.core.errors import InvalidRequestError, ModelFolderError, VoiceStoreError
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.voices.features import (
    ONNX_RATE,
    MelSettings,
    prompt_mel,
    speaker_features,
    tokenizer_features,
)
from cosyvoice_vllm.voices.limits import MAX_PROMPT_SECONDS, TOKENS_PER_SECOND, VoiceLimits
from cosyvoice_vllm.voices.margins import read_prompt, with_margins
from cosyvoice_vllm.voices.onnx_model import OnnxModel
from cosyvoice_vllm.voices.transcript import NO_TRANSCRIPT, check_transcript
from cosyvoice_vllm.voices.voice_file import StoredVoice

logger = logging.getLogger(__name__)

FOREIGN = "it was imported for another model and has no clip to be rebuilt from; import it again"
_TOKEN_SAMPLES = ONNX_RATE // TOKENS_PER_SECOND
_MAX_SYSTEM_PROMPT = 512


class Frontend:
    """Makes voices from clips, with one model's ONNX files and mel settings."""

    def __init__(self, folder: ModelFolder, limits: VoiceLimits, *, use_cuda: bool) -> None:
        tokenizer, speaker = folder.family.clip_models
        self._mel = MelSettings(**folder.config.prompt_mel)
        self._prompt_format = folder.family.prompt_format
        self._limits = limits
        self._tokenizer = OnnxModel(folder.path / tokenizer, use_cuda=use_cuda)
        self._speaker = OnnxModel(folder.path / speaker, use_cuda=False)  # as upstream runs it

    @cached_property
    def key(self) -> str:
        """A digest that is equal for models that make the same arrays from a clip.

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

    def prepare(self, data: bytes, transcript: str) -> Voice:
        """Check a user's audio file and its transcript, cut its silences, and make its voice."""
        clip = read_prompt(data)
        prompt = with_margins(clip)
        _, spoken = self._prompt_format.split_transcript(transcript)
        if len(transcript) - len(spoken) > _MAX_SYSTEM_PROMPT:
            raise InvalidRequestError(
                f"the transcript's system prompt is longer than {_MAX_SYSTEM_PROMPT} characters"
            )
        check_transcript(spoken, min(clip, prompt, key=lambda either: either.seconds))
        return self.make_voice(prompt, transcript)

    def adapt(self, stored: StoredVoice) -> Voice:
        """Return a stored voice for this model, rebuilt from its clip if another model made it.

        A rebuilt voice is not written back: two models that shared the folder would keep
        undoing each other's work, and the folder may be read-only.
        """
        voice = stored.voice
        try:
            if stored.model_key == self.key:
                return self._limits.checked(voice)
            if stored.clip is None:
                raise ValueError(FOREIGN)
            logger.info("Rebuilding the voice %r from its clip for this model", stored.name)
            clip = read_prompt(stored.clip)
            # A voice that was stored with all of its clip's silence keeps it.
            if not -0.01 < clip.seconds * TOKENS_PER_SECOND - len(voice.tokens) < 1.01:
                clip = with_margins(clip)
        except ValueError as error:
            raise VoiceStoreError(f"the voice {stored.name!r} cannot be used: {error}") from error
        return self.make_voice(clip, voice.transcript)

    def make_voice(self, clip: Clip, transcript: str) -> Voice:
        """Run a clip, as it is, through both models."""
        wav_16k = resample(clip.samples, clip.sample_rate, ONNX_RATE)
        # The tokenizer takes 30 s at most, which a clip's margins can pass.
        num_spare = max(0, len(wav_16k) - MAX_PROMPT_SECONDS * ONNX_RATE)
        parts = np.split(wav_16k, [num_spare]) if num_spare >= _TOKEN_SAMPLES else [wav_16k]
        tokens = np.concatenate([self._tokenize(part) for part in parts])
        embedding = self._speaker.run(speaker_features(wav_16k)[None])
        mel = prompt_mel(resample(clip.samples, clip.sample_rate, self._mel.sample_rate), self._mel)
        try:
            voice = self._limits.checked(Voice(embedding, tokens, mel))
        except ValueError as error:
            raise _mismatch(self._speaker, error) from error
        if transcript.strip():
            return replace(voice, transcript=transcript, warnings=clip.warnings)
        return replace(voice, warnings=(*clip.warnings, NO_TRANSCRIPT))

    def speech_tokens(self, data: bytes) -> NDArray[np.int32]:
        """Tokenise an audio file, with its silences."""
        clip = read_clip(data, max_seconds=MAX_PROMPT_SECONDS)
        return self._tokenize(resample(clip.samples, clip.sample_rate, ONNX_RATE))

    def _tokenize(self, wav_16k: Samples) -> NDArray[np.int32]:
        features = tokenizer_features(wav_16k)
        tokens = self._tokenizer.run(features[None], np.array([features.shape[1]], np.int32))
        try:
            return self._limits.checked_tokens(tokens)
        except ValueError as error:
            raise _mismatch(self._tokenizer, error) from error


def _mismatch(model: OnnxModel, error: ValueError) -> ModelFolderError:
    return ModelFolderError(f"{model.path} does not belong to this model: {error}")
