"""Offers the classes of cosyvoice.cli.cosyvoice: CosyVoice2, CosyVoice3 and AutoModel."""

import logging
import os
import threading
from collections.abc import Generator
from typing import Any

import torch

from cosyvoice_vllm.api.calls import Closeable, SpeechStream, Text
from cosyvoice_vllm.audio import from_pcm
from cosyvoice_vllm.checkpoint.families import COSYVOICE3
from cosyvoice_vllm.checkpoint.folder import ModelFolder, open_folder
from cosyvoice_vllm.compat.clips import Recording, clip_of
from cosyvoice_vllm.compat.saving import save_voices
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError, ModelFolderError
from cosyvoice_vllm.core.events import AudioChunk, Finished, FinishReason, Segment
from cosyvoice_vllm.core.options import Mode
from cosyvoice_vllm.core.settings import DEFAULT_LLM_FILE
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.engine.synthesizer import Synthesizer
from cosyvoice_vllm.voices import names

_log = logging.getLogger(__name__)

Outputs = Generator[dict[str, torch.Tensor], None, None]


class _Synthesizer(Synthesizer):
    def prepare(self, clip: bytes, transcript: str) -> Voice:
        return self._engine.voices.from_clip(clip, transcript)


class CosyVoice2(Closeable):
    """Speaks through CosyVoice's own methods, from any number of threads at once.

    Further keywords of the constructor are those of `Synthesizer`.
    Each inference method yields `{"tts_speech": floats of shape [1, samples]}`: one for each
    segment of the text, or with `stream`, one for each chunk. `prompt_speech_16k` and
    `source_speech_16k` are CosyVoice's older names for `prompt_wav` and `source_wav`.
    """

    def __init__(
        self,
        model_dir: str | os.PathLike[str],
        load_jit: bool = False,
        load_trt: bool = False,
        load_vllm: bool = False,
        fp16: bool = False,
        trt_concurrent: int = 1,
        **settings: Any,
    ) -> None:
        if load_jit or load_trt or fp16:
            _log.warning("load_jit, load_trt and fp16 have no effect; dtype= sets the precision.")
        self.model_dir = model_dir
        self.fp16 = fp16
        self._folder = _open(model_dir, settings)
        self.sample_rate = self._folder.config.sample_rate
        self._added: dict[str, tuple[bytes, str]] = {}  # a clip and its transcript
        self._saving = threading.Lock()
        settings.setdefault("backend", "vllm" if load_vllm else "torch")
        self._synthesizer = _Synthesizer(self._folder.path, **settings)

    def list_available_spks(self) -> list[str]:
        return list(dict.fromkeys([*(v.name for v in self._synthesizer.voices()), *self._added]))

    def add_zero_shot_spk(
        self,
        prompt_text: str,
        prompt_wav: Recording | None = None,
        zero_shot_spk_id: str = "",
        *,
        prompt_speech_16k: Recording | None = None,
    ) -> bool:
        """Add a named voice, which lives only in memory until `save_spkinfo`."""
        name = names.checked(zero_shot_spk_id)
        clip = _clip(prompt_wav, prompt_speech_16k)
        self._synthesizer.prepare(clip, prompt_text)  # refuses a bad clip now
        self._added[name] = clip, prompt_text
        return True

    def save_spkinfo(self) -> None:
        """Write the added voices to spk2info.pt in the model folder."""
        with self._saving:
            added = dict(self._added)
            save_voices(self._folder, {n: self._synthesizer.prepare(*added[n]) for n in added})

    def inference_sft(
        self,
        tts_text: Text,
        spk_id: str,
        stream: bool = False,
        speed: float = 1.0,
        text_frontend: bool = True,
    ) -> Outputs:
        voice = self._named(spk_id)
        return self._speak(tts_text, stream, speed, text_frontend, mode=Mode.SPEAKER, **voice)

    def inference_zero_shot(
        self,
        tts_text: Text,
        prompt_text: str,
        prompt_wav: Recording | None = None,
        zero_shot_spk_id: str = "",
        stream: bool = False,
        speed: float = 1.0,
        text_frontend: bool = True,
        *,
        prompt_speech_16k: Recording | None = None,
    ) -> Outputs:
        voice = self._voice(zero_shot_spk_id, prompt_wav, prompt_speech_16k)
        if not zero_shot_spk_id:
            voice.update(mode=Mode.ZERO_SHOT, reference_text=prompt_text)
        return self._speak(tts_text, stream, speed, text_frontend, **voice)

    def inference_cross_lingual(
        self,
        tts_text: Text,
        prompt_wav: Recording | None = None,
        zero_shot_spk_id: str = "",
        stream: bool = False,
        speed: float = 1.0,
        text_frontend: bool = True,
        *,
        prompt_speech_16k: Recording | None = None,
    ) -> Outputs:
        voice = self._voice(zero_shot_spk_id, prompt_wav, prompt_speech_16k)
        return self._speak(tts_text, stream, speed, text_frontend, mode=Mode.CROSS_LINGUAL, **voice)

    def inference_instruct(
        self,
        tts_text: Text,
        spk_id: str,
        instruct_text: str,
        stream: bool = False,
        speed: float = 1.0,
        text_frontend: bool = True,
    ) -> Outputs:
        voice = {**self._named(spk_id), "mode": Mode.INSTRUCT, "instruction": instruct_text}
        return self._speak(tts_text, stream, speed, text_frontend, **voice)

    def inference_instruct2(
        self,
        tts_text: Text,
        instruct_text: str,
        prompt_wav: Recording | None = None,
        zero_shot_spk_id: str = "",
        stream: bool = False,
        speed: float = 1.0,
        text_frontend: bool = True,
        *,
        prompt_speech_16k: Recording | None = None,
    ) -> Outputs:
        voice = self._voice(zero_shot_spk_id, prompt_wav, prompt_speech_16k)
        voice.update(mode=Mode.INSTRUCT, instruction=instruct_text)
        return self._speak(tts_text, stream, speed, text_frontend, **voice)

    def inference_vc(
        self,
        source_wav: Recording | None = None,
        prompt_wav: Recording | None = None,
        stream: bool = False,
        speed: float = 1.0,
        *,
        source_speech_16k: Recording | None = None,
        prompt_speech_16k: Recording | None = None,
    ) -> Outputs:
        events = self._synthesizer.stream_convert(
            _clip(source_wav, source_speech_16k),
            reference_audio=_clip(prompt_wav, prompt_speech_16k),
            **_delivery(stream, speed),
        )
        yield from _outputs(events, stream)

    def close(self) -> None:
        """Free the model. It is also freed when the program ends."""
        self._synthesizer.close()

    def _voice(self, name: str, *recordings: Recording | None) -> dict[str, Any]:
        return self._named(name) if name else {"reference_audio": _clip(*recordings)}

    def _named(self, name: str) -> dict[str, Any]:
        if isinstance(name, str) and (added := self._added.get(names.canonical(name))):
            return {"reference_audio": added[0], "reference_text": added[1]}
        return {"voice": name}

    def _speak(
        self, text: Text, stream: bool, speed: float, normalize: bool, **voice: Any
    ) -> Outputs:
        delivery = _delivery(stream, speed)
        events = self._synthesizer.stream(text, normalize=bool(normalize), **delivery, **voice)
        yield from _outputs(events, stream)


class CosyVoice3(CosyVoice2):
    """Has the methods of `CosyVoice2`. Texts may begin with the system prompt, or leave it out."""

    def __init__(
        self,
        model_dir: str | os.PathLike[str],
        load_trt: bool = False,
        load_vllm: bool = False,
        fp16: bool = False,
        trt_concurrent: int = 1,
        **settings: Any,
    ) -> None:
        if _open(model_dir, settings).family != COSYVOICE3:
            raise ModelFolderError(
                f"{model_dir} has no {COSYVOICE3.yaml_file}: open it with AutoModel or CosyVoice2."
            )
        super().__init__(model_dir, load_trt=load_trt, load_vllm=load_vllm, fp16=fp16, **settings)


def AutoModel(model_dir: str | os.PathLike[str], **arguments: Any) -> CosyVoice2:
    """Open a folder as the class that it calls for, with its keywords. CosyVoice 1 is refused."""
    kind = CosyVoice3 if _open(model_dir, arguments).family == COSYVOICE3 else CosyVoice2
    return kind(model_dir, **arguments)


def draw_seed() -> int:
    """Draw a request's seed from PyTorch, which CosyVoice's callers seed to repeat a result."""
    return int(torch.randint(2**62, (), device="cpu"))


def _open(model_dir: str | os.PathLike[str], settings: dict[str, Any]) -> ModelFolder:
    return open_folder(model_dir, settings.get("llm_file", DEFAULT_LLM_FILE))


def _clip(*recordings: Recording | None) -> bytes:
    """Read a clip whose parameter has two names, of which the caller must use one."""
    given = [recording for recording in recordings if recording is not None]
    if len(given) != 1:
        raise InvalidRequestError("Give the clip once: as a path, an open file or a tensor.")
    return clip_of(given[0])


def _delivery(stream: bool, speed: float) -> dict[str, Any]:
    seed = draw_seed()
    return {"streaming": bool(stream), "speed": speed, "encoding": Encoding.PCM_F32, "seed": seed}


def _outputs(events: SpeechStream, stream: bool) -> Outputs:
    held = b""
    with events:
        for event in events:
            if isinstance(event, AudioChunk):
                held += event.data
            elif isinstance(event, Finished) and event.reason == FinishReason.LENGTH:
                _log.warning("A segment reached its maximum length, so words may be missing.")
            elif isinstance(event, Finished) and event.reason == FinishReason.LOOP:
                _log.warning("A segment was stopped in a loop, so words may be missing.")
            if held and (stream or isinstance(event, Segment)):
                yield {"tts_speech": torch.from_numpy(from_pcm(held, Encoding.PCM_F32))[None]}
                held = b""
