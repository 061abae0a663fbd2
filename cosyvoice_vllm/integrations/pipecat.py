"""Text to speech for Pipecat. It needs the extra `pipecat`."""

import asyncio
import math
import re
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field, fields
from typing import Any

from pipecat.frames.frames import (
    AggregatedTextProgressFrame,
    CancelFrame,
    EndFrame,
    Frame,
    InterruptionFrame,
    StartFrame,
    TTSAudioRawFrame,
    TTSStoppedFrame,
    TTSTextFrame,
)
from pipecat.processors.frame_processor import FrameDirection
from pipecat.services.settings import TTSSettings
from pipecat.services.tts_service import TextAggregationMode, TTSService
from pipecat.transcriptions.language import Language
from pipecat.utils.errors import ErrorCategory
from pipecat.utils.tracing.service_decorators import traced_tts
from pipecat.utils.types import NOT_GIVEN, NotGiven

from cosyvoice_vllm.client.channel import FilePath
from cosyvoice_vllm.client.messages import DEFAULT_ADDRESS
from cosyvoice_vllm.core import errors
from cosyvoice_vllm.core.events import AudioChunk, WordTimes
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.integrations._connection import Connection, Turn, turn_options
from cosyvoice_vllm.integrations._playout import Playout

__all__ = ["CosyVoiceTTSService", "CosyVoiceTTSSettings"]

# Pipecat gives a service no more work after one of the first three.
_CATEGORIES = {
    errors.AuthenticationError: ErrorCategory.AUTHENTICATION,
    errors.PermissionDeniedError: ErrorCategory.AUTHORIZATION,
    errors.VoiceNotFoundError: ErrorCategory.INVALID_REQUEST,
    errors.InvalidRequestError: ErrorCategory.APPLICATION,  # it may lie in this turn's text
    errors.ConfigurationError: ErrorCategory.APPLICATION,
    errors.OverloadedError: ErrorCategory.RATE_LIMIT,
    errors.UnavailableError: ErrorCategory.CONNECTIVITY,
    errors.DeadlineExceededError: ErrorCategory.CONNECTIVITY,
}
_RETRY_SECONDS = (0.1, 0.5, 1.5)
_OPTION_NAMES = {option.name for option in fields(Options)} - {"sample_rate"}
_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef\U00020000-\U0003ffff]")
_LETTER = re.compile(r"[^\W_]")
_CLOSING_MARKS = re.compile(r"(?:</[\w:-]+>|\]\([^\s)]*\)|[^\w\s<]|_)*")


@dataclass
class CosyVoiceTTSSettings(TTSSettings):
    """What a `TTSUpdateSettingsFrame` can change. `extra` takes any other request option."""

    speed: float | NotGiven = field(default_factory=lambda: NOT_GIVEN)
    volume: float | NotGiven = field(default_factory=lambda: NOT_GIVEN)
    instruction: str | NotGiven = field(default_factory=lambda: NOT_GIVEN)


@dataclass
class _EndOfSpeech(TTSAudioRawFrame):
    """A frame without samples that closes each turn's audio, and is not passed on.

    Pipecat reports a turn without any audio frame as a fault, although it may have had nothing to
    speak, or we have reported its real error.
    """

    has_failed: bool = False


class CosyVoiceTTSService(TTSService):
    """Speaks through cosyvoice-serve's gRPC port.

    Other keyword arguments are request options, or else `TTSService`'s own. `timeout` is how many
    seconds the server may stay silent once it has a turn's whole text.
    """

    Settings = CosyVoiceTTSSettings

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        api_key: str | None = None,
        tls: bool = False,
        tls_ca: FilePath | None = None,
        timeout: float = 10.0,
        settings: CosyVoiceTTSSettings | None = None,
        **kwargs: Any,
    ) -> None:
        options = {name: kwargs.pop(name) for name in kwargs.keys() & _OPTION_NAMES}
        initial = self.Settings(
            model="CosyVoice", voice=None, language=None, speed=1.0, volume=1.0, instruction=""
        )
        initial.apply_update(self.Settings.from_mapping(options))
        initial.apply_update(settings or self.Settings())
        kwargs.setdefault("text_aggregation_mode", TextAggregationMode.TOKEN)
        kwargs["stop_frame_timeout_s"] = math.inf  # the server ends a turn, and no pause does
        super().__init__(
            push_text_frames=False,
            push_start_frame=True,
            append_trailing_space=True,
            settings=initial,
            **kwargs,
        )
        turn_options({**self._options(), "sample_rate": kwargs.get("sample_rate")})
        self._connection = Connection(address, api_key=api_key, tls=tls, tls_ca=tls_ca)
        self._timeout = timeout
        self._turns: dict[str, Turn] = {}  # by context, as are the relays
        self._relays: dict[str, asyncio.Task[None]] = {}
        self._cut_short: set[str | None] = set()  # contexts whose further words were not spoken
        self._floor = asyncio.Lock()  # turns are passed on in the order in which they play
        self._free_at = 0.0  # on the pipeline's clock
        self._last_word_at = 0.0

    @property
    def supports_processing_metrics(self) -> bool:
        return False

    def can_generate_metrics(self) -> bool:
        return True

    def language_to_service_language(self, language: Language) -> str:
        return language.value

    async def start(self, frame: StartFrame) -> None:
        await super().start(frame)
        try:
            self._connection.call()
        except errors.CosyVoiceError as error:
            await self._report(error)

    async def stop(self, frame: EndFrame) -> None:
        for turn in self._turns.values():
            turn.end()
        await super().stop(frame)
        await self._disconnect()

    async def cancel(self, frame: CancelFrame) -> None:
        await super().cancel(frame)
        await self._disconnect()

    async def cleanup(self) -> None:
        await super().cleanup()
        await self._disconnect()

    async def create_audio_context(self, context_id: str) -> None:
        if self.is_usable:
            await super().create_audio_context(context_id)
        else:  # Pipecat will not call run_tts, so nothing would close the context
            self._cut_short.add(context_id)

    @traced_tts
    async def run_tts(self, text: str, context_id: str) -> AsyncGenerator[Frame | None, None]:
        if context_id not in self._turns:
            turn = Turn(self._connection, self._options(), self._timeout)
            self._turns[context_id] = turn
            self._relays[context_id] = self.create_task(self._relay(context_id, turn))
        self._turns[context_id].append(text)
        if context_id != self.create_context_id():  # text outside a reply, which nothing flushes
            self._turns[context_id].end()
        await self.start_tts_usage_metrics(text)
        yield None

    async def flush_audio(self, context_id: str | None = None) -> None:
        if turn := self._turns.get(context_id or self.get_active_audio_context_id() or ""):
            turn.end()

    async def on_audio_context_interrupted(self, context_id: str) -> None:
        await self.stop_all_metrics()
        await self._drop(context_id)

    async def push_frame(
        self, frame: Frame, direction: FrameDirection = FrameDirection.DOWNSTREAM
    ) -> None:
        if isinstance(frame, _EndOfSpeech):
            if frame.has_failed:
                self._cut_short.add(frame.context_id)
            return
        is_word = isinstance(frame, TTSTextFrame | AggregatedTextProgressFrame)
        if is_word and frame.context_id in self._cut_short:
            return  # Pipecat takes the rest of a turn for spoken, and would put it in the history
        if isinstance(frame, InterruptionFrame):
            self._free_at = self._last_word_at = 0.0
        elif isinstance(frame, TTSTextFrame) and _UNSPACED.search(frame.text):
            # Word by word: Pipecat's own switch would join the English words of the sentence too.
            frame.includes_inter_frame_spaces = True
        await super().push_frame(frame, direction)

    def _options(self) -> dict[str, Any]:
        options = self._settings.given_fields()
        del options["model"]
        return {**options, "sample_rate": self.sample_rate}

    async def _relay(self, context_id: str, turn: Turn) -> None:
        """Fill a turn's audio context, and close it."""
        end = _EndOfSpeech(b"", self.sample_rate, 1, context_id=context_id)
        async with self._floor:
            try:
                await self._speak_with_retries(context_id, turn)
            except errors.CosyVoiceError as error:
                turn.cancel()
                end.has_failed = True
                await self._report(error)
                await turn.has_all_text.wait()  # or the rest would be spoken, from mid-word
            del self._turns[context_id], self._relays[context_id]
            await self.append_to_audio_context(context_id, end)
            await self.append_to_audio_context(context_id, TTSStoppedFrame(context_id=context_id))
            await self.remove_audio_context(context_id)

    async def _speak_with_retries(self, context_id: str, turn: Turn) -> None:
        for seconds in (*_RETRY_SECONDS, None):
            playout = Playout(self.sample_rate, self._free_at)
            try:
                return await self._speak(context_id, turn, playout)
            except (errors.UnavailableError, errors.OverloadedError):
                if seconds is None or playout.num_samples:
                    raise
                await asyncio.sleep(seconds)
                turn.open()
        return None

    async def _speak(self, context_id: str, turn: Turn, playout: Playout) -> None:
        origin = 0.0  # from which Pipecat counts the times of this context's words
        text_end = 0
        async for event in turn.events():
            if isinstance(event, AudioChunk):
                now = self.get_clock().get_time() / 1e9
                origin = origin or max(now, self._last_word_at)
                playout.add_audio(event.sample_end, now)
                self._free_at = playout.free_at
                frame = TTSAudioRawFrame(event.data, event.sample_rate, 1, context_id=context_id)
                await self.append_to_audio_context(context_id, frame)
            elif isinstance(event, WordTimes):
                playout.add_words(event.words)
                if event.words and not _LETTER.search(turn.text, event.words[-1].text_end):
                    await self._close_sentence(context_id)
            for word, start, _ in playout.take_words():
                # With the unspoken text around it, or Pipecat would lose its place.
                text_start, text_end = text_end, _after_marks(turn.text, word.text_end)
                if text := turn.text[text_start:text_end].strip():
                    await self.add_word_timestamps([(text, start - origin)], context_id)
                    self._last_word_at = start

    async def _close_sentence(self, context_id: str) -> None:
        """Release a sentence's words, which Pipecat would hold until the next sentence begins.

        That may be after a barge-in. Pipecat has no public way to do this.
        """
        frames = await self._aggregated_frame_sequencer.finalize(context_id)
        await self._push_sequencer_frames(frames, context_id)

    async def _report(self, error: errors.CosyVoiceError) -> None:
        kinds = (category for kind, category in _CATEGORIES.items() if isinstance(error, kind))
        category = next(kinds, ErrorCategory.SERVER)
        if category is ErrorCategory.CONNECTIVITY:
            await self._call_event_handler("on_connection_error", str(error))
        await self.push_error(str(error), exception=error, category=category)

    async def _drop(self, context_id: str) -> None:
        if turn := self._turns.pop(context_id, None):
            await self.cancel_task(self._relays.pop(context_id))
            turn.cancel()

    async def _disconnect(self) -> None:
        for context_id in list(self._turns):
            await self._drop(context_id)
        await self._connection.close()


def _after_marks(text: str, word_end: int) -> int:
    """Where the closing tags, Markdown and signs that cling to a word end."""
    marks = _CLOSING_MARKS.match(text, word_end)
    return marks.end() if marks else word_end
