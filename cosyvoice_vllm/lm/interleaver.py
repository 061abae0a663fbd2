"""Lays out one segment's text and speech as requests for the LM. It does no I/O.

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
from cosyvoice_vllm.checkpoint.prompt_format import LmPrompt
from cosyvoice_vllm.core.options import MAX_SEGMENT_TOKENS, Interleaving
from cosyvoice_vllm.core.seeds import derive_seed
from cosyvoice_vllm.lm.backend import DEFAULT_POLICY, NOT_URGENT, LmRequest, Policy, Probe, Urgency

_MIN_PER_TEXT_TOKEN = 2
_MAX_PER_TEXT_TOKEN = 20


@dataclass(frozen=True)
class _Span:
    """Marks generated speech with no text inside it. Positions count generated tokens."""

    lead: tuple[int, ...]  # the ids that stand between it and the span before
    start: int
    least_end: int  # before which the model may not stop
    end: int


class Interleaver:
    """Lays out one segment: give it text, and ask for the request that follows some speech.

    It keeps no generated tokens, so its owner may drop the latest and have them drawn again.
    """

    def __init__(
        self,
        config: LmConfig,
        prompt: LmPrompt,
        mode: Interleaving,
        min_tokens: int | None = None,
        max_tokens: int | None = None,
        policy: Policy = DEFAULT_POLICY,
        heads: tuple[int, ...] = (),
    ) -> None:
        """Start an empty layout. With `heads`, its requests probe those attention heads."""
        self._config = config
        self._mode = mode
        self._min_tokens = min_tokens
        self._max_tokens = max_tokens
        self._policy = policy
        self._heads = heads
        self._spans: list[_Span] = []
        self._text: list[int] = []  # that is not laid out yet
        self._num_transcript_left = 0
        self._is_closed = False  # no span will be added
        self.set_prompt(prompt)

        self.text_positions: list[int] = []  # in the LM's input, of the segment's own text so far
        self.num_text_tokens = 0
        self.is_text_complete = False
        self.is_interleaved = False

    @property
    def has_begun(self) -> bool:
        """Whether it has made a request."""
        return bool(self._spans)

    def set_prompt(self, prompt: LmPrompt) -> None:
        """Choose the prompt, which may change until the layout has begun."""
        config = self._config
        self._lead = [config.vocabulary.sos, *self._text_ids(prompt.instruction)]
        self._text[: self._num_transcript_left] = self._text_ids(prompt.transcript)
        self._num_transcript_left = len(prompt.transcript)
        self._prompt_speech = list(prompt.speech)

        # The first generated group must hold some new text. With a fast reference it would hold
        # only transcript, and the model would have to make up what to say.
        text_group, speech_group = config.mix_ratio
        text_seen = (len(prompt.speech) // speech_group + 1) * text_group
        is_trained = prompt.is_system_prompt or not prompt.instruction
        self._suits_interleaving = is_trained and len(prompt.transcript) < text_seen

    @property
    def speech_worth(self) -> float | None:
        """How many speech tokens the text so far will yield, or None once it is complete."""
        text_group, speech_group = self._config.mix_ratio
        return None if self.is_text_complete else self.num_text_tokens * speech_group / text_group

    def add_text(self, ids: Sequence[int], is_last: bool = False) -> None:
        """Append text tokens to the segment."""
        self._text += self._text_ids(ids)
        self.num_text_tokens += len(ids)
        self.is_text_complete = is_last

    def next_request(
        self,
        seed: int,
        speech: Sequence[int] = (),
        *,
        urgency: Urgency = NOT_URGENT,
        limit: int = MAX_SEGMENT_TOKENS,
        forced: tuple[int, ...] = (),
    ) -> LmRequest | None:
        """Build the request that continues `speech`, the tokens so far, by at most `limit` more.

        None means that more text is needed or, if the text is complete, that the speech has
        reached its maximum length. A request that yields fewer than its `max_tokens` means that
        the model has ended the segment. With `forced`, those outputs are taken instead of drawn.
        """
        made = len(speech)
        if made == self._end and not self._is_closed:
            self._add_span()
        prompt: list[int] = []
        for index, span in enumerate(self._spans):
            prompt += span.lead
            prompt += speech[span.start : span.end]
            if made < span.end:
                count = min(span.end - made, limit)
                return LmRequest(
                    prompt=tuple(prompt),
                    seed=derive_seed(seed, index),
                    min_tokens=max(0, span.least_end - made),
                    max_tokens=len(forced) or count,
                    history=tuple(speech[-self._config.sampling.window :]),
                    first_draw=made - span.start,
                    rule=self._policy.rule,
                    forced=forced,
                    adapter=self._policy.adapter,
                    urgency=urgency,
                    probe=self._probe(len(prompt)),
                )
        return None

    def whole_request(self, seed: int, forced: tuple[int, ...] = ()) -> LmRequest:
        """Build the first request for a text that is complete, and not empty."""
        request = self.next_request(seed, forced=forced)
        assert request is not None
        return request

    @property
    def _end(self) -> int:
        return self._spans[-1].end if self._spans else 0

    def _probe(self, prompt_length: int) -> Probe | None:
        if not self._heads:
            return None
        positions = tuple(at for at in self.text_positions if at < prompt_length)
        return Probe(self._heads, positions) if positions else None

    def _may_interleave(self) -> bool:
        if self.is_interleaved or self._mode == Interleaving.INTERLEAVE:
            return True
        is_open = self._mode == Interleaving.AUTO and not self.is_text_complete
        return is_open and self._suits_interleaving and self.num_text_tokens > 0

    def _add_span(self) -> None:
        """Lay out the next span, but only if speech can follow, so `auto` can change course."""
        text_group, speech_group = self._config.mix_ratio
        num_groups = len(self._prompt_speech) // speech_group + 1
        if self._may_interleave() and len(self._text) >= num_groups * text_group:
            num_missing = num_groups * speech_group - len(self._prompt_speech)
            self._lay_out_groups(num_groups)
            least = most = min(self._end + num_missing, self._max_tokens or MAX_SEGMENT_TOKENS)
            self._is_closed = most == self._end
        elif self.is_text_complete:
            if self._may_interleave():
                self._lay_out_groups(len(self._text) // text_group)
            self._lay_out_text(len(self._text))
            self._lead += [self._config.vocabulary.task, *self._prompt_speech]
            least, most = self._length_bounds()
            self._is_closed = True
        else:
            return
        self._spans.append(_Span(tuple(self._lead), self._end, least, most))
        self._lead = []

    def _length_bounds(self) -> tuple[int, int]:
        least = self._min_tokens
        most = self._max_tokens
        if most is None:
            most = max(self.num_text_tokens * _MAX_PER_TEXT_TOKEN, least or 0)
        if least is None:
            least = self.num_text_tokens * _MIN_PER_TEXT_TOKEN
        most = min(most, MAX_SEGMENT_TOKENS)
        return min(least, most), most

    def _lay_out_groups(self, count: int) -> None:
        text_group, speech_group = self._config.mix_ratio
        for _ in range(count):
            self._lay_out_text(text_group)
            self._lead += self._prompt_speech[:speech_group]
            del self._prompt_speech[:speech_group]
        self.is_interleaved = True

    def _lay_out_text(self, count: int) -> None:
        start = sum(len(span.lead) for span in self._spans) + self._end + len(self._lead)
        self.text_positions += range(start, start + count)[self._num_transcript_left :]
        self._num_transcript_left = max(0, self._num_transcript_left - count)
        self._lead += self._text[:count]
        del self._text[:count]

    def _text_ids(self, ids: Sequence[int]) -> list[int]:
        return [self._config.vocabulary.text_offset + token for token in ids]
