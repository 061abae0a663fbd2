"""Prompts: the parts of a voice and an instruction that the LM and the flow get in each mode."""

import asyncio
from collections.abc import Callable, Sized
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import TypeVar

from cachetools import LRUCache

from cosyvoice_vllm.checkpoint.prompt_format import SYSTEM_PROMPT, LmPrompt, PromptFormat
from cosyvoice_vllm.core.caller import DEFAULT_CALLER, Caller
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.options import Mode, Options
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.text import Tokenizer, clean_instruction, normalize_transcript
from cosyvoice_vllm.text.language import is_foreign
from cosyvoice_vllm.voices import VoiceLibrary

MAX_PROMPT_TEXT_TOKENS = 1024
_KEPT_TRANSCRIPTS = 1024
_NOT_OBEYED = "The instruction that opens the text was not obeyed, since the request has its own."
_T = TypeVar("_T")


def resolve_mode(options: Options, voice: Voice) -> Mode:
    """The mode that a request runs in. `auto` takes the most that the voice holds."""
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
    """The voice as the flow gets it: without its clip in the mode `speaker`."""
    if mode == Mode.SPEAKER and voice.has_prompt:
        return replace(voice, tokens=voice.tokens[:0], mel=voice.mel[:0])
    return voice


def lm_prompt(
    mode: Mode, voice: Voice, options: Options, tokenizer: Tokenizer, form: PromptFormat
) -> LmPrompt:
    """What the LM reads before each segment. It may block on the text normaliser."""
    if mode == Mode.INSTRUCT:
        return _instructed(options.instruction, tokenizer, form)
    if mode != Mode.ZERO_SHOT:
        return form.plain(tokenizer)
    ids = voice.transcript_ids
    if voice.transcript:
        style, text = form.split_transcript(voice.transcript)
        prompt = _instructed(style, tokenizer, form) if style else form.plain(tokenizer)
        if options.normalize:
            text = normalize_transcript(text, katakana=tokenizer.is_extended)
        else:
            text = clean_instruction(text)
        prompt = replace(prompt, transcript=tuple(tokenizer.encode(text)))
        check_length(prompt.transcript, "transcript")
    elif len(ids) > MAX_PROMPT_TEXT_TOKENS or max(ids) >= tokenizer.size:
        raise InvalidRequestError("This voice's transcript was tokenised for another model.")
    else:
        prompt = form.from_ids(ids, tokenizer)
    if prompt.instruction and not prompt.transcript:  # it does not say what the clip says
        return prompt
    return replace(prompt, speech=tuple(voice.tokens.tolist()))


def check_length(ids: Sized, what: str) -> None:
    """Refuse a text that would take too much of the LM's context."""
    if len(ids) > MAX_PROMPT_TEXT_TOKENS:
        raise InvalidRequestError(f"The {what} is longer than {MAX_PROMPT_TEXT_TOKENS} tokens.")


def _instructed(instruction: str, tokenizer: Tokenizer, form: PromptFormat) -> LmPrompt:
    prompt = form.instructed(clean_instruction(instruction), tokenizer)
    check_length(prompt.instruction[:-1], "instruction")
    return prompt


class Prompts:
    """Finds voices and LM prompts for the event loop. What is not cached is made on a thread."""

    def __init__(
        self,
        form: PromptFormat,
        voices: VoiceLibrary,
        tokenizer: Tokenizer,
        clip_threads: Executor,
        text_threads: Executor,
    ) -> None:
        self.form = form
        self.voices = voices
        self.tokenizer = tokenizer
        self._clip_threads = clip_threads
        self._text_threads = text_threads
        self._zero_shot: LRUCache[object, LmPrompt] = LRUCache(_KEPT_TRANSCRIPTS)

    async def voice(self, options: Options, caller: Caller = DEFAULT_CALLER) -> Voice:
        """The voice that a request names, or the one in its reference clip."""
        voices = self.voices.seen_by(caller)
        clip = options.reference_audio
        if clip is not None:
            return await self._with_clips(lambda: voices.from_clip(clip, options.reference_text))
        name = options.voice  # its lookup does not wait behind other requests' clips
        return voices.peek(name) or await asyncio.to_thread(voices.get, name)

    async def speech_tokens(self, recording: bytes) -> list[int]:
        """The speech tokens of a recording, for voice conversion."""
        return await self._with_clips(lambda: self.voices.speech_tokens(recording).tolist())

    async def lm_prompt(self, mode: Mode, voice: Voice, options: Options) -> LmPrompt:
        """What the LM reads before each segment of a request."""
        if mode in (Mode.SPEAKER, Mode.CROSS_LINGUAL):
            return self.form.plain(self.tokenizer)
        key = (voice.key, voice.transcript, voice.transcript_ids, options.normalize)
        if mode == Mode.ZERO_SHOT and key in self._zero_shot:
            return self._zero_shot[key]
        prompt = await asyncio.get_running_loop().run_in_executor(
            self._text_threads, lm_prompt, mode, voice, options, self.tokenizer, self.form
        )
        if mode == Mode.ZERO_SHOT:
            self._zero_shot[key] = prompt
        return prompt

    def voice_name(self, options: Options, caller: Caller) -> str:
        """The name of the voice that `voice` finds, or nothing for a reference clip."""
        is_named = options.reference_audio is None
        return self.voices.seen_by(caller).resolve(options.voice) if is_named else ""

    async def _with_clips(self, work: Callable[[], _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._clip_threads, work)


@dataclass(frozen=True)
class Role:
    """One voice as a request uses it."""

    name: str  # empty for a reference clip
    key: str  # the whole voice's
    voice: Voice  # as the flow gets it
    prompt: LmPrompt
    language: str | None  # as the request states it
    transcript: str = ""  # only if the mode `auto` chose `zero_shot`

    def prompt_for(self, text: str) -> LmPrompt:
        """What the LM reads before this text: no clip whose language `auto` finds to be another."""
        if self.transcript and is_foreign(text, self.transcript, self.language):
            return replace(self.prompt, transcript=(), speech=())
        return self.prompt


class Cast:
    """Looks up a request's own voice and those of its <voice> tags, each once, for its caller."""

    def __init__(
        self, prompts: Prompts, options: Options, caller: Caller, *, has_text: bool = True
    ) -> None:
        self._has_text = has_text
        self._prompts = prompts
        self._options = options
        self._caller = caller
        self._roles: dict[str | None, Role] = {}
        self.warnings: dict[str, None] = {}  # in order, and each once

    async def role(self, name: str | None = None, opening: str = "") -> Role:
        """The role of a voice that a tag names, or else of the request's own.

        `opening` is the instruction with which the text begins, if any.
        """
        if name not in self._roles:
            self._roles[name] = await self._look_up(name)
        role = self._roles[name]
        style = opening.removeprefix(SYSTEM_PROMPT).strip()
        if not style:
            return role
        if self._options.instruction.strip():
            self.warnings[_NOT_OBEYED] = None
            return role
        options = replace(self._options, mode=Mode.INSTRUCT, instruction=style)
        prompt = await self._prompts.lm_prompt(Mode.INSTRUCT, role.voice, options)
        if self._prompts.form.keeps_clip(opening):
            return replace(role, prompt=replace(role.prompt, instruction=prompt.instruction))
        return replace(role, prompt=prompt, transcript="")

    async def _look_up(self, name: str | None) -> Role:
        options = self._options
        if name is not None:
            options = replace(options, voice=name, reference_audio=None, reference_text="")
        voice = await self._prompts.voice(options, self._caller)
        self.warnings |= dict.fromkeys(voice.warnings)
        mode = resolve_mode(options, voice)
        prompt = (
            await self._prompts.lm_prompt(mode, voice, options) if self._has_text else LmPrompt()
        )
        is_auto = options.mode == Mode.AUTO
        transcript = self._prompts.tokenizer.decode(prompt.transcript) if is_auto else ""
        name = self._prompts.voice_name(options, self._caller)
        return Role(name, voice.key, flow_voice(mode, voice), prompt, options.language, transcript)
