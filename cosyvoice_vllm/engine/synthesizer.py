"""The in-process Python API."""

import asyncio
import atexit
import os
import threading
from collections.abc import AsyncIterable, Iterable, Mapping
from typing import Any

from cosyvoice_vllm.api.calls import (
    AsyncSpeechStream,
    BlockingCalls,
    SpeechStream,
    Text,
    Tokens,
    as_segments,
    make_options,
    pieces_of,
)
from cosyvoice_vllm.core.info import EngineInfo, VoiceInfo
from cosyvoice_vllm.core.rollout import DEFAULT_WAIT_SECONDS, Rollout
from cosyvoice_vllm.core.settings import (
    DEFAULT_ADAPTER_RANK,
    DEFAULT_FLOW_STEPS,
    DEFAULT_LLM_FILE,
    DEFAULT_MODEL,
    Settings,
)
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.engine.request.handles import Utterance


class Synthesizer(BlockingCalls):
    """The model in this process, with the calls of `Client`. Many threads may use it at once.

    The arguments are those of cosyvoice-serve. vLLM starts a process that imports the main
    module, so a script must create it under `if __name__ == "__main__":`.
    """

    def __init__(
        self,
        model_dir: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        backend: str = "auto",
        device: str = "auto",
        dtype: str = "auto",
        memory_gib: float | None = None,
        engine_args: Mapping[str, Any] | None = None,
        voice_dir: str | os.PathLike[str] | None = None,
        pronunciations: Mapping[str, str] | None = None,
        quantization: str | None = None,
        tokens_only: bool = False,
        max_adapters: int = 0,
        max_adapter_rank: int = DEFAULT_ADAPTER_RANK,
        trim_silence: bool = False,
        llm_file: str = DEFAULT_LLM_FILE,
        vocoder_dtype: str = "auto",
        lm_worker: str = "auto",
        arrangement: str = "auto",
        flow_steps: int = DEFAULT_FLOW_STEPS,
    ) -> None:
        self._engine = Engine(
            Settings(
                model_dir=model_dir,
                backend=backend,
                device=device,
                dtype=dtype,
                memory_gib=memory_gib,
                engine_args=engine_args or {},
                voice_dir=voice_dir,
                pronunciations=pronunciations or {},
                quantization=quantization,
                tokens_only=tokens_only,
                max_adapters=max_adapters,
                max_adapter_rank=max_adapter_rank,
                trim_silence=trim_silence,
                llm_file=llm_file,
                vocoder_dtype=vocoder_dtype,
                lm_worker=lm_worker,
                arrangement=arrangement,
                flow_steps=flow_steps,
            )
        )
        atexit.register(self._engine.close)

    def stream(self, text: Text, **options: Any) -> SpeechStream:
        """Speak a text, or an iterable of its pieces, and yield events as they come."""
        if isinstance(text, str):
            return _blocking(self._engine.speak(make_options(options), text))
        utterance = self._engine.speak(make_options(options))
        threading.Thread(target=_feed, args=(utterance, text), daemon=True).start()
        return _blocking(utterance)

    def astream(self, text: Text | AsyncIterable[str], **options: Any) -> AsyncSpeechStream:
        """Speak as `stream` does, for asyncio."""
        if isinstance(text, str):
            utterance = self._engine.speak(make_options(options), text)
            return AsyncSpeechStream(aiter(utterance), utterance.cancel)
        loop = asyncio.get_running_loop()
        utterance = self._engine.speak(make_options(options))
        feeder = loop.create_task(utterance.feed(pieces_of(text)))

        def cancel() -> None:
            utterance.cancel()
            if not loop.is_closed():
                loop.call_soon_threadsafe(feeder.cancel)

        return AsyncSpeechStream(aiter(utterance), cancel)

    def stream_decode(self, tokens: Tokens, **options: Any) -> SpeechStream:
        """Turn speech tokens into audio, and yield events as they come."""
        return _blocking(self._engine.decode(make_options(options), as_segments(tokens)))

    def stream_convert(self, recording: bytes, **options: Any) -> SpeechStream:
        """Say what a recording says in another voice, and yield events as they come."""
        return _blocking(self._engine.convert(make_options(options), recording))

    def rollout(self, text: str, n: int = 1, **options: Any) -> Rollout:
        """Draw `n` samples of speech tokens for a text, with their log-probabilities."""
        return self._engine.training.rollout(make_options(options), text, n).result()

    def score(self, text: str, tokens: Tokens, **options: Any) -> Rollout:
        """Give the log-probabilities of speech tokens for a text."""
        sequences = as_segments(tokens)
        return self._engine.training.score(make_options(options), text, sequences).result()

    def fingerprint(self, text: str, **options: Any) -> str:
        """A digest that changes whenever the request would be read otherwise."""
        return self._engine.fingerprint(make_options(options), text).result()

    def adapters(self) -> list[str]:
        """The names of the loaded adapters."""
        return self._engine.training.adapters()

    def load_adapter(self, name: str, path: str | os.PathLike[str]) -> None:
        """Load a PEFT LoRA folder, for requests that give `adapter=name`."""
        self._engine.training.load_adapter(name, path)

    def unload_adapter(self, name: str) -> None:
        """Withdraw an adapter from new requests."""
        self._engine.training.unload_adapter(name)

    def load_weights(
        self, path: str | os.PathLike[str], *, wait_seconds: float = DEFAULT_WAIT_SECONDS
    ) -> int:
        """Replace the LM's weights once open requests have ended, and return the new version."""
        return self._engine.training.load_weights(path, wait_seconds)

    def voices(self) -> list[VoiceInfo]:
        """The voices that requests can name."""
        return self._engine.voices.list()

    def add_voice(
        self, name: str, clip: bytes, transcript: str = "", *, replace: bool = False
    ) -> VoiceInfo:
        """Clone the voice in an audio file, and store it under a name."""
        return self._engine.voices.add(name, clip, transcript, replace=replace)

    def remove_voice(self, name: str) -> None:
        """Delete a stored voice."""
        self._engine.voices.remove(name)

    def import_voices(self, spk2info: bytes, *, replace: bool = False) -> list[VoiceInfo]:
        """Store the voices in a CosyVoice spk2info.pt."""
        return self._engine.voices.import_spk2info(spk2info, replace=replace)

    def info(self) -> EngineInfo:
        """What is loaded, and how busy it is."""
        return self._engine.info()

    def close(self) -> None:
        """Free the model. It is also freed when the program ends."""
        atexit.unregister(self._engine.close)
        self._engine.close()


def _blocking(utterance: Utterance) -> SpeechStream:
    return SpeechStream(iter(utterance), utterance.cancel)


def _feed(utterance: Utterance, pieces: Iterable[str]) -> None:
    try:
        for piece in pieces:
            if utterance.mailbox.is_ended:
                return
            utterance.append(piece)
        utterance.end()
    except Exception as error:
        utterance.cancel(error)
