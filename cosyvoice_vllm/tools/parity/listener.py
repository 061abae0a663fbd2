"""Whisper's error rate on the speech that tokens decode to."""

import unicodedata
from dataclasses import replace

import regex

from cosyvoice_vllm.api.speech import Speech
from cosyvoice_vllm.audio import resample
from cosyvoice_vllm.core.environment import keep_private
from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.core.rollout import Rollout
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.text import SegmentEnd, TextStream

_RATE = 16000
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_UNIT = regex.compile(rf"[{_UNSPACED}]|[[\w']--[{_UNSPACED}]]+", regex.V1)


class Listener:
    def __init__(self, model: str) -> None:
        keep_private()
        try:
            from jiwer import wer
            from transformers import pipeline
        except ModuleNotFoundError as error:
            raise ConfigurationError(
                f"--asr needs {error.name}: install cosyvoice-vllm with the extra [asr]."
            ) from error
        try:
            self._whisper = pipeline("automatic-speech-recognition", model, dtype="float32")
        except (OSError, ValueError) as error:
            raise ConfigurationError(f"{model} cannot be loaded: {error}") from error
        self._wer = wer
        self._heard: dict[tuple[int, ...], str] = {(): ""}

    def error_rate(self, engine: Engine, options: Options, text: str, rollout: Rollout) -> str:
        """One engine decodes the tokens of both backends, so only the LM differs."""
        said, language = units(text, options.language)
        for tokens in {sample.tokens for sample in rollout.samples} - self._heard.keys():
            speech = Speech.from_events(engine.decode(replace(options, streaming=False), [tokens]))
            self._heard[tokens] = units(self._transcribe(speech, language), language)[0]
        heard = [self._heard[sample.tokens] for sample in rollout.samples]
        rate = self._wer([said] * len(heard), heard)
        return f"error rate {rate:.1%} over {len(said.split()) * len(heard)} words"

    def _transcribe(self, speech: Speech, language: str) -> str:
        # Whisper before large-v3 knows Cantonese only as Chinese.
        settings = {"language": "zh" if language == "yue" else language, "num_beams": 1}
        audio = resample(speech.samples, speech.sample_rate, _RATE)
        is_long = speech.seconds > 30
        return self._whisper(audio, return_timestamps=is_long, generate_kwargs=settings)["text"]


def units(text: str, language: str | None) -> tuple[str, str]:
    """The words as they are spoken, a Chinese or Japanese character being one, and the language."""
    stream = TextStream(language=language)
    ends = [end for end in (*stream.push(text), *stream.flush()) if isinstance(end, SegmentEnd)]
    spoken = unicodedata.normalize("NFKC", " ".join(end.text for end in ends)).casefold()
    words = _UNIT.findall(spoken.replace("’", "'"))
    return " ".join(words), ends[0].language if ends else language or "en"
