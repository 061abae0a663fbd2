"""Lays out one segment's text and speech for the LM. It does no I/O and knows no backend.

Whole text:   SOS, transcript, text, TASK, prompt speech, generated speech.
Interleaved:  SOS, then groups of text and speech at the mix ratio, then the text that fills no
              group, TASK, and the remaining speech. The transcript and the prompt speech come
              first in their own kind.

An instruction follows SOS, whole, in both.

That is the layout the model was trained on. Groups are counted by position, so nothing depends on
the model predicting its fill token, and every request has an upper bound.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from cosyvoice_vllm.checkpoint.config import LmConfig
from cosyvoice_vllm.core.events import FinishReason
from cosyvoice_vllm.core.options import MAX_SEGMENT_TOKENS, Interleaving
from cosyvoice_vllm.core.seeds import derive_seed
from cosyvoice_vllm.lm.backend import LmRequest

_MIN_PER_TEXT_TOKEN, _MAX_PER_TEXT_TOKEN = 2, 20


@dataclass(frozen=True)
class LmPrompt:
    """What precedes every segment of an utterance. Text ids are the tokenizer's own."""

    instruction: tuple[int, ...] = ()
    transcript: tuple[int, ...] = ()
    speech: tuple[int, ...] = ()
    is_system_prompt: bool = False  # the model was trained with its instruction in both layouts


class Interleaver:
    """Give it text, ask for `next_request`, and `record` what the LM made of that request."""

    def __init__(
        self,
        config: LmConfig,
        prompt: LmPrompt,
        mode: Interleaving,
        seed: int,
        min_tokens: int | None = None,
        max_tokens: int | None = None,
    ) -> None:
        self._config, self._mode, self._seed = config, mode, seed
        self._min_tokens, self._max_tokens = min_tokens, max_tokens
        self._ids = [config.vocabulary.sos, *self._text_ids(prompt.instruction)]
        self._text = self._text_ids(prompt.transcript)
        self._num_transcript_left = len(prompt.transcript)
        self._prompt_speech = list(prompt.speech)
        self._request: LmRequest | None = None
        self._is_closing = False
        self._num_requests = 0

        # The first generated group must hold some new text. With a fast reference it would hold
        # only transcript, and the model would have to make up what to say.
        text_group, speech_group = config.mix_ratio
        text_seen = (len(prompt.speech) // speech_group + 1) * text_group
        is_trained = prompt.is_system_prompt or not prompt.instruction
        self._suits_interleaving = is_trained and len(prompt.transcript) < text_seen

        self.generated: list[int] = []
        self.text_positions: list[int] = []  # in the LM's input, of the segment's own text so far
        self.num_text_tokens = 0
        self.is_text_complete = False
        self.is_interleaved = False
        self.reason: FinishReason | None = None

    @property
    def speech_worth(self) -> float | None:
        """The speech tokens that the text so far stands for, or None once it is complete."""
        text_group, speech_group = self._config.mix_ratio
        return None if self.is_text_complete else self.num_text_tokens * speech_group / text_group

    def add_text(self, ids: Sequence[int]) -> None:
        self._text += self._text_ids(ids)
        self.num_text_tokens += len(ids)

    def end_text(self) -> None:
        self.is_text_complete = True

    def next_request(self) -> LmRequest | None:
        """None while more text is needed, and once `reason` is set."""
        if self._request is None and self.reason is None:
            if self._may_interleave():
                self._request = self._next_group()
            if self._request is None and self.is_text_complete:
                self._request = self._closing()
            if self._request is not None and self._request.max_tokens <= 0:
                self._request, self.reason = None, FinishReason.LENGTH
        return self._request

    def record(self, tokens: Sequence[int]) -> None:
        """All speech tokens of the last request. Fewer than its maximum means the model ended."""
        assert self._request is not None
        if len(tokens) < self._request.max_tokens:
            self.reason = FinishReason.STOP
        elif self._is_closing:
            self.reason = FinishReason.LENGTH
        self._ids += tokens
        self.generated += tokens
        self._request = None

    def _may_interleave(self) -> bool:
        if self.is_interleaved or self._mode == Interleaving.INTERLEAVE:
            return True
        is_open = self._mode == Interleaving.AUTO and not self.is_text_complete
        return is_open and self._suits_interleaving and self.num_text_tokens > 0

    def _next_group(self) -> LmRequest | None:
        """Nothing is laid out until speech can be generated, so `auto` can still change course."""
        text_group, speech_group = self._config.mix_ratio
        num_groups = len(self._prompt_speech) // speech_group + 1
        if len(self._text) < num_groups * text_group:
            return None
        num_missing = num_groups * speech_group - len(self._prompt_speech)
        self._lay_out_groups(num_groups)
        room = (self._max_tokens or MAX_SEGMENT_TOKENS) - len(self.generated)
        return self._ask(min(num_missing, room), min(num_missing, room))

    def _closing(self) -> LmRequest:
        if self._may_interleave():
            self._lay_out_groups(len(self._text) // self._config.mix_ratio[0])
        self._lay_out_text(len(self._text))
        self._ids += [self._config.vocabulary.task, *self._prompt_speech]
        self._is_closing = True
        least, most = self._min_tokens, self._max_tokens
        if most is None:
            most = max(self.num_text_tokens * _MAX_PER_TEXT_TOKEN, least or 0)
        if least is None:
            least = self.num_text_tokens * _MIN_PER_TEXT_TOKEN
        most, made = min(most, MAX_SEGMENT_TOKENS), len(self.generated)
        return self._ask(max(0, min(least, most) - made), most - made)

    def _lay_out_groups(self, count: int) -> None:
        text_group, speech_group = self._config.mix_ratio
        for _ in range(count):
            self._lay_out_text(text_group)
            self._ids += self._prompt_speech[:speech_group]
            del self._prompt_speech[:speech_group]
        self.is_interleaved = True

    def _lay_out_text(self, count: int) -> None:
        positions = range(len(self._ids), len(self._ids) + count)
        self.text_positions += positions[self._num_transcript_left :]
        self._num_transcript_left = max(0, self._num_transcript_left - count)
        self._ids += self._text[:count]
        del self._text[:count]

    def _ask(self, least: int, most: int) -> LmRequest:
        seed = derive_seed(self._seed, self._num_requests)
        self._num_requests += 1
        history = tuple(self.generated[-self._config.sampling.window :])
        return LmRequest(tuple(self._ids), seed, least, most, history)

    def _text_ids(self, ids: Sequence[int]) -> list[int]:
        return [self._config.vocabulary.text_offset + token for token in ids]
