"""Speech recognition with a model from the Hugging Face hub, such as Whisper."""

from collections.abc import Sequence
from typing import Any

from cosyvoice_vllm.audio import Samples, resample
from cosyvoice_vllm.core.environment import keep_private
from cosyvoice_vllm.core.errors import ConfigurationError, UnavailableError
from cosyvoice_vllm.core.extras import needs_server

DEFAULT_ASR_MODEL = "openai/whisper-large-v3-turbo"
_BATCH_SIZE = 16
_WINDOW_SECONDS = 30  # what Whisper hears at once
_LEAST_SECONDS = 0.05
# No speech needs more text tokens than this. The cap ends a transcript that has begun to loop.
_TOKENS_PER_SECOND = 16
_MAX_TOKENS = 440


class Recogniser:
    """Turns speech into text, on the GPU if there is one. A language of None is detected."""

    def __init__(self, model: str | None = None, device: str = "auto") -> None:
        self.model = model or DEFAULT_ASR_MODEL
        self._pipeline = _load(self.model, device)

    def transcribe(
        self, recordings: Sequence[Samples], rate: int, language: str | None
    ) -> list[str]:
        """Return the transcript of each recording."""
        short = {}
        transcripts = [""] * len(recordings)
        for index, samples in enumerate(recordings):
            if len(samples) > _WINDOW_SECONDS * rate:
                transcripts[index] = self._run([samples], rate, language)[0]
            elif len(samples) > _LEAST_SECONDS * rate and samples.any():
                short[index] = samples  # Whisper would invent words for the others
        if short:
            texts = self._run(list(short.values()), rate, language)
            for index, text in zip(short, texts, strict=True):
                transcripts[index] = text
        return transcripts

    def _run(self, recordings: list[Samples], rate: int, language: str | None) -> list[str]:
        model_rate = self._pipeline.feature_extractor.sampling_rate
        audio = [resample(samples, rate, model_rate) for samples in recordings]
        settings = self._settings(max(map(len, recordings)) / rate, language)
        try:
            results = self._pipeline(audio, batch_size=_BATCH_SIZE, **settings)
        except (RuntimeError, ValueError) as error:  # such as a GPU's memory running out
            raise UnavailableError(f"The recogniser {self.model} has failed: {error}") from error
        return [result["text"].strip() for result in results]

    def _settings(self, seconds: float, language: str | None) -> dict[str, Any]:
        model = self._pipeline.model
        if model.config.model_type != "whisper":
            return {}
        cap = min(round((seconds + 1) * _TOKENS_PER_SECOND), _MAX_TOKENS)
        settings: dict[str, Any] = {"num_beams": 1, "max_new_tokens": cap}
        known = getattr(model.generation_config, "lang_to_id", None)
        if known and language:
            # Whisper before large-v3 knows Cantonese only as Chinese.
            settings["language"] = language if f"<|{language}|>" in known else "zh"
        return {"generate_kwargs": settings, "return_timestamps": seconds > _WINDOW_SECONDS}


def _load(model: str, device: str) -> Any:
    keep_private()
    with needs_server("[asr]"):
        import torch
        import transformers
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if device == "cuda" and not torch.cuda.is_available():
        raise ConfigurationError("The recogniser cannot use --device cuda: PyTorch finds no GPU.")
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = "float16"
    if device == "cpu":
        dtype = "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"
    try:
        return transformers.pipeline(
            "automatic-speech-recognition", model, device=device, dtype=dtype
        )
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ConfigurationError(f"The recogniser {model} cannot be loaded: {cause}") from error
