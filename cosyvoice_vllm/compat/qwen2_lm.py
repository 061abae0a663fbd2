"""The methods of cosyvoice.llm.llm_vllm.VllmQwen2LM: text ids in, speech tokens out."""

import logging
import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Self

import torch
from torch import Tensor

from cosyvoice_vllm.api.calls import Closeable
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.checkpoint.prompt_format import LmPrompt
from cosyvoice_vllm.compat.cosyvoice import draw_seed
from cosyvoice_vllm.compat.lm_runner import LmRunner
from cosyvoice_vllm.core.errors import ConfigurationError, InvalidRequestError, NothingToSpeakError
from cosyvoice_vllm.core.options import MAX_SEGMENT_TOKENS, Interleaving
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine.loading import load_tokenizer
from cosyvoice_vllm.lm.backend import LmRequest
from cosyvoice_vllm.lm.interleaver import Interleaver

_log = logging.getLogger(__name__)
_DEFAULT_MAX_TOKENS = 1024

Tokens = Generator[int, None, None]


@dataclass(frozen=True)
class Completion:
    """The next tokens of a request, with the fields that vLLM's CompletionOutput has for them."""

    token_ids: list[int]
    finish_reason: str | None = None
    stop_reason: int | None = None
    index: int = 0
    text: str = ""

    def finished(self) -> bool:
        return self.finish_reason is not None


class VllmQwen2LM(Closeable):
    """Runs the LM alone, for any number of threads. Further keywords are those of `Synthesizer`.

    The lengths, `embedding`, `sampling`, `uuid` and `request_id` are accepted and unused.
    """

    def __init__(
        self,
        model_dir: str | os.PathLike[str],
        mix_ratio: Sequence[int] = (5, 15),
        **settings: Any,
    ) -> None:
        if len(mix_ratio) != 2 or not all(isinstance(n, int) and n > 0 for n in mix_ratio):
            raise ConfigurationError(f"mix_ratio must be two positive integers, not {mix_ratio}.")
        chosen = Settings(model_dir=model_dir, **settings)
        folder = open_folder(model_dir, chosen.llm_file)
        self._family = folder.family
        self._tokenizer = load_tokenizer(folder)
        self._config = replace(folder.config.lm, mix_ratio=(mix_ratio[0], mix_ratio[1]))
        self._vocabulary = vocabulary = self._config.vocabulary
        self.mix_ratio = list(mix_ratio)
        self.fp16 = False
        self.speech_token_size = vocabulary.num_outputs
        self.llm_token_size = vocabulary.num_text
        self.sos_eos_token_id = vocabulary.sos
        self.task_token_id = vocabulary.task
        self.zero_token_id = vocabulary.task + 1
        self._runner = LmRunner(folder, chosen)

    def half(self) -> Self:
        """Does nothing: `dtype=` sets the precision when the model loads."""
        return self

    def inference(
        self,
        text: Tensor,
        text_len: Tensor,
        prompt_text: Tensor,
        prompt_text_len: Tensor,
        prompt_speech_token: Tensor,
        prompt_speech_token_len: Tensor,
        embedding: Tensor,
        sampling: int = 25,
        max_token_text_ratio: float = 20,
        min_token_text_ratio: float = 2,
        uuid: str = "",
    ) -> Tokens:
        """The speech tokens of a whole text."""
        count = len(_ids(text, self.llm_token_size, "text"))
        least, most = int(count * min_token_text_ratio), int(count * max_token_text_ratio)
        if not 0 <= min_token_text_ratio <= max_token_text_ratio or (count and not most):
            raise InvalidRequestError("The token ratios leave no room for speech.")
        prompt = self._prompt(prompt_text, prompt_speech_token)
        layout = Interleaver(self._config, prompt, Interleaving.SENTENCE, least, most)
        yield from self._speak(layout, [text])

    def inference_bistream(
        self,
        text: Iterable[Tensor],
        prompt_text: Tensor,
        prompt_text_len: Tensor,
        prompt_speech_token: Tensor,
        prompt_speech_token_len: Tensor,
        embedding: Tensor,
        sampling: int = 25,
        max_token_text_ratio: float = 20,
        min_token_text_ratio: float = 2,
    ) -> Tokens:
        """The speech tokens of a text that is still arriving. The ratios are unused."""
        prompt = self._prompt(prompt_text, prompt_speech_token)
        layout = Interleaver(self._config, prompt, Interleaving.INTERLEAVE)
        yield from self._speak(layout, text)

    def llm_inference(
        self,
        prompt_token_ids: Sequence[int],
        request_id: str | None = None,
        stop_token_ids: Sequence[int] | None = None,
        max_tokens: int | None = None,
    ) -> Generator[Completion, None, None]:
        """Continue a prompt that the caller has laid out. The stop token is the last one given."""
        vocabulary = self._vocabulary
        stops = set(stop_token_ids or ())
        prompt = _ids(prompt_token_ids, vocabulary.size, "prompt_token_ids")
        most = max_tokens or _DEFAULT_MAX_TOKENS
        if not prompt or most < 0:
            raise InvalidRequestError("The prompt must not be empty, nor max_tokens negative.")
        speech = list(takewhile(lambda token: token < vocabulary.num_speech, reversed(prompt)))
        # As everywhere in this engine, a group ends by position, not by the model's prediction.
        is_group = vocabulary.fill in stops and vocabulary.task not in prompt
        wanted = min(most, max(0, self.mix_ratio[1] - len(speech))) if is_group else most
        request = LmRequest(prompt, draw_seed(), wanted if is_group else 0, wanted)
        count = 0
        with closing(self._runner.generate(request)) as tokens:
            for count, token in enumerate(tokens, 1):
                if token in stops:
                    yield Completion([token], "stop", token)
                    return
                yield Completion([token], "length" if count == most else None)
        if count < most:
            stop = vocabulary.fill if is_group else vocabulary.eos
            yield Completion([stop], "stop", stop)

    def close(self) -> None:
        """Free the model. It is also freed when the program ends."""
        self._runner.close()

    def _prompt(self, text: Tensor, speech: Tensor) -> LmPrompt:
        ids = _ids(text, self.llm_token_size, "prompt_text")
        tokens = _ids(speech, self._vocabulary.num_speech, "prompt_speech_token")
        return replace(self._family.prompt_format.from_ids(ids, self._tokenizer), speech=tokens)

    def _speak(self, layout: Interleaver, text: Iterable[Tensor]) -> Tokens:
        seed = draw_seed()
        pieces = iter(text)
        speech: list[int] = []
        while True:
            if request := layout.next_request(seed, speech):
                end = len(speech) + request.max_tokens
                with closing(self._runner.generate(request)) as tokens:
                    for token in tokens:
                        speech.append(token)
                        yield token
                if len(speech) < end:
                    return
            elif layout.is_text_complete or len(speech) >= MAX_SEGMENT_TOKENS:
                _log.warning("The speech reached its maximum length, so words may be missing.")
                return
            elif (piece := next(pieces, None)) is not None:
                layout.add_text(_ids(piece, self.llm_token_size, "text"))
            elif layout.num_text_tokens:
                layout.add_text((), is_last=True)
            else:
                raise NothingToSpeakError


def _ids(tokens: Tensor | Sequence[int], size: int, name: str) -> tuple[int, ...]:
    """Check a caller's token ids. One outside the embedding table would end vLLM's process."""
    try:
        ids = tuple(torch.as_tensor(tokens).flatten().tolist())
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidRequestError(f"{name} must be token ids: {error}.") from error
    for token in ids:
        if not isinstance(token, int) or not 0 <= token < size:
            raise InvalidRequestError(f"{name} must hold ids from 0 to {size - 1}, not {token}.")
    return ids
