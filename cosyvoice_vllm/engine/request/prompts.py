"""What each mode gives the LM and the flow."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from typing import TypeVar

from cachetools import LRUCache

from cosyvoice_vllm.checkpoint.families import Family
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.options import Mode, Options
from cosyvoice_vllm.core.system_prompt import split_prompt, with_style
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.engine.request.prompted_text import PromptedText
from cosyvoice_vllm.lm.interleaver import LmPrompt
from cosyvoice_vllm.text import TextStream, Tokenizer, clean_instruction, normalize_transcript
from cosyvoice_vllm.voices import VoiceLibrary

MAX_PROMPT_TEXT_TOKENS = 1024
_MAX_TOKEN_CHARACTERS = 16  # on average; a longer text is refused before it is tokenised
_KEPT_TRANSCRIPTS = 1024
_T = TypeVar("_T")


def resolve_mode(options: Options, voice: Voice) -> Mode:
    if options.mode == Mode.AUTO:
        if options.instruction.strip():
            return Mode.INSTRUCT
        if not voice.has_prompt:
            return Mode.SPEAKER
        return Mode.ZERO_SHOT if voice.has_transcript else Mode.CROSS_LINGUAL
    if options.mode in (Mode.ZERO_SHOT, Mode.CROSS_LINGUAL) and not voice.has_prompt:
        raise InvalidRequestError(
            f"The mode {options.mode} needs a reference clip, but this voice has none."
        )
    if options.mode == Mode.ZERO_SHOT and not voice.has_transcript:
        raise InvalidRequestError("The mode zero_shot needs the transcript of the reference clip.")
    return Mode(options.mode)


def flow_voice(mode: Mode, voice: Voice) -> Voice:
    if mode == Mode.SPEAKER and voice.has_prompt:
        return replace(voice, tokens=voice.tokens[:0], mel=voice.mel[:0])
    return voice


def lm_prompt(
    mode: Mode, voice: Voice, options: Options, tokenizer: Tokenizer, family: Family
) -> LmPrompt:
    """What the LM reads before each segment. May block on the normaliser."""
    if mode == Mode.ZERO_SHOT:
        return _zero_shot_prompt(voice, options, tokenizer, family)
    if mode == Mode.INSTRUCT:
        return _instructed(options.instruction, tokenizer, family)
    return _instructed("", tokenizer, family) if family.has_system_prompt else LmPrompt()


def split_ids(ids: tuple[int, ...], tokenizer: Tokenizer, family: Family) -> LmPrompt:
    """A transcript's ids, which may begin with a system prompt and its delimiter."""
    if not family.has_system_prompt:
        return LmPrompt(transcript=ids)
    if tokenizer.end_of_prompt_id not in ids:
        return replace(_instructed("", tokenizer, family), transcript=ids)
    end = ids.index(tokenizer.end_of_prompt_id) + 1
    return LmPrompt(ids[:end], ids[end:], is_system_prompt=True)


def _instructed(instruction: str, tokenizer: Tokenizer, family: Family) -> LmPrompt:
    text = clean_instruction(instruction)
    ids = encode_text(
        with_style(text) if family.has_system_prompt else text, "instruction", tokenizer
    )
    return LmPrompt((*ids, tokenizer.end_of_prompt_id), is_system_prompt=family.has_system_prompt)


def _zero_shot_prompt(
    voice: Voice, options: Options, tokenizer: Tokenizer, family: Family
) -> LmPrompt:
    if text := voice.transcript:
        prompt = LmPrompt()
        if family.has_system_prompt:
            style, text = split_prompt(text)
            prompt = _instructed(style, tokenizer, family)
        text = normalize_transcript(text) if options.normalize else clean_instruction(text)
        prompt = replace(prompt, transcript=encode_text(text, "transcript", tokenizer))
    elif len(ids := voice.transcript_ids) > MAX_PROMPT_TEXT_TOKENS or max(ids) >= tokenizer.size:
        raise InvalidRequestError("This voice's transcript was tokenised for another model.")
    else:
        prompt = split_ids(ids, tokenizer, family)
    if prompt.is_system_prompt and not prompt.transcript:  # it does not say what the clip says
        return prompt
    return replace(prompt, speech=tuple(voice.tokens.tolist()))


def encode_text(text: str, what: str, tokenizer: Tokenizer) -> tuple[int, ...]:
    if len(text) <= MAX_PROMPT_TEXT_TOKENS * _MAX_TOKEN_CHARACTERS:
        ids = tokenizer.encode(text)
        if len(ids) <= MAX_PROMPT_TEXT_TOKENS:
            return tuple(ids)
    raise InvalidRequestError(f"The {what} is longer than {MAX_PROMPT_TEXT_TOKENS} tokens.")


class Prompts:
    """Looks prompts up on the engine's loop, and leaves it only for what is not at hand."""

    def __init__(
        self,
        family: Family,
        voices: VoiceLibrary,
        tokenizer: Tokenizer,
        clip_threads: Executor,
        text_threads: Executor,
    ) -> None:
        self._family, self._voices, self._tokenizer = family, voices, tokenizer
        self._clip_threads, self._text_threads = clip_threads, text_threads
        self._zero_shot: LRUCache[object, LmPrompt] = LRUCache(_KEPT_TRANSCRIPTS)

    async def voice(self, options: Options) -> Voice:
        if (clip := options.reference_audio) is not None:
            return await self._with_clips(
                lambda: self._voices.from_clip(clip, options.reference_text)
            )
        name = options.voice  # its lookup does not wait behind other requests' clips
        return self._voices.peek(name) or await asyncio.to_thread(self._voices.get, name)

    async def speech_tokens(self, recording: bytes) -> list[int]:
        return await self._with_clips(lambda: self._voices.speech_tokens(recording).tolist())

    async def lm_prompt(self, mode: Mode, voice: Voice, options: Options) -> LmPrompt:
        if mode in (Mode.SPEAKER, Mode.CROSS_LINGUAL):
            return lm_prompt(mode, voice, options, self._tokenizer, self._family)
        key = (voice.key, voice.transcript, voice.transcript_ids, options.normalize)
        if mode == Mode.ZERO_SHOT and key in self._zero_shot:
            return self._zero_shot[key]
        prompt = await asyncio.get_running_loop().run_in_executor(
            self._text_threads, lm_prompt, mode, voice, options, self._tokenizer, self._family
        )
        if mode == Mode.ZERO_SHOT:
            self._zero_shot[key] = prompt
        return prompt

    def with_opening(self, prompt: LmPrompt, stream: TextStream) -> LmPrompt:
        """The prompt with the style that the text opens with, unless it has a style already."""
        if not (isinstance(stream, PromptedText) and stream.opening):
            return prompt
        plain, styled = (
            _instructed(style, self._tokenizer, self._family).instruction
            for style in ("", stream.opening)
        )
        return replace(prompt, instruction=styled) if prompt.instruction == plain else prompt

    async def _with_clips(self, work: Callable[[], _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._clip_threads, work)
