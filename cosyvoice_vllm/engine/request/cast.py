"""The voices of one request, each with what the LM and the flow get of it."""

from dataclasses import dataclass, replace

from cosyvoice_vllm.checkpoint.prompt_format import SYSTEM_PROMPT, LmPrompt
from cosyvoice_vllm.core.caller import Caller
from cosyvoice_vllm.core.options import Mode, Options
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.engine.request.prompts import flow_voice, resolve_mode
from cosyvoice_vllm.engine.request.stages import Stages
from cosyvoice_vllm.text.language import is_foreign

_NOT_OBEYED = "The instruction that opens the text was not obeyed, since the request has its own."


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
        self, stages: Stages, options: Options, caller: Caller, *, has_text: bool = True
    ) -> None:
        self._has_text = has_text
        self._prompts = stages.prompts
        self._tokenizer = stages.tokenizer
        self._has_system_prompt = bool(stages.folder.family.prompt_format.system_prompt)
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
        if self._has_system_prompt and style != opening:  # then CosyVoice3 keeps the clip as well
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
        transcript = self._tokenizer.decode(prompt.transcript) if options.mode == Mode.AUTO else ""
        name = self._prompts.voice_name(options, self._caller)
        return Role(name, voice.key, flow_voice(mode, voice), prompt, options.language, transcript)
