"""Whisper's error rate on the speech that tokens decode to."""

import unicodedata
from dataclasses import replace

import regex

from cosyvoice_vllm.api.speech import Speech
from cosyvoice_vllm.core.extras import needs_server
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.core.rollout import Rollout
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.proofreading.recogniser import Recogniser
from cosyvoice_vllm.text import SegmentEnd, TextStream

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_UNIT = regex.compile(rf"[{_UNSPACED}]|[[\w']--[{_UNSPACED}]]+", regex.V1)


class Listener:
    """Decodes rollouts, and measures how many of their words a recogniser hears wrongly."""

    def __init__(self, model: str) -> None:
        self._recogniser = Recogniser(model)
        self._heard: dict[tuple[int, ...], str] = {(): ""}

    def error_rate(self, engine: Engine, options: Options, text: str, rollout: Rollout) -> str:
        """One engine decodes the tokens of both backends, so only the LM differs."""
        said, language = units(text, options.language)
        for tokens in {sample.tokens for sample in rollout.samples} - self._heard.keys():
            speech = Speech.from_events(engine.decode(replace(options, streaming=False), [tokens]))
            (heard_text,) = self._recogniser.transcribe(
                [speech.samples], speech.sample_rate, language
            )
            self._heard[tokens] = units(heard_text, language)[0]
        with needs_server("[asr]"):
            from rapidfuzz.distance import Levenshtein
        words = said.split()
        heard = [self._heard[sample.tokens].split() for sample in rollout.samples]
        num_errors = sum(Levenshtein.distance(words, transcript) for transcript in heard)
        num_words = len(words) * len(heard)
        return f"error rate {num_errors / max(num_words, 1):.1%} over {num_words} words"


def units(text: str, language: str | None) -> tuple[str, str]:
    """The words as they are spoken, a Chinese or Japanese character being one, and the language."""
    stream = TextStream(language=language)
    ends = [end for end in (*stream.push(text), *stream.flush()) if isinstance(end, SegmentEnd)]
    spoken = unicodedata.normalize("NFKC", " ".join(end.text for end in ends)).casefold()
    words = _UNIT.findall(spoken.replace("’", "'"))
    return " ".join(words), ends[0].language if ends else language or "en"
