"""Every voice that one model can speak in."""

from __future__ import annotations

import builtins
import copy
import dataclasses
import hashlib
import logging
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.core.caller import DEFAULT_CALLER, Caller
from cosyvoice_vllm.core.errors import (
    ConfigurationError,
    InvalidRequestError,
    ModelFolderError,
    PermissionDeniedError,
    VoiceExistsError,
    VoiceNotFoundError,
)
from cosyvoice_vllm.core.info import VoiceInfo
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.voices import names
from cosyvoice_vllm.voices.bundled import (
    BUNDLED_NAMES,
    DEFAULT_NAME,
    bundled_clip,
    describe_bundled,
)
from cosyvoice_vllm.voices.cache import OnceCache
from cosyvoice_vllm.voices.frontend import FOREIGN, Frontend
from cosyvoice_vllm.voices.limits import IsOwn, VoiceLimits
from cosyvoice_vllm.voices.spk2info import Spk2Info, has_lost_prompt, read_spk2info
from cosyvoice_vllm.voices.store import VoiceStore, not_found
from cosyvoice_vllm.voices.voice_file import Header, StoredVoice, describe

logger = logging.getLogger(__name__)

# A voice takes at most 0.5 MB.
STORED_CACHE_SIZE = 256
CLIP_CACHE_SIZE = 64
_UPSTREAMS_DEFAULT = "中文女"  # what CosyVoice's sample clients send when their user names no voice
_HIDDEN = "a stored voice has the same name and is not used with this model"
_SHARED = "the voice {!r} is shared, and only the server's operator can change it"


class _Found(NamedTuple):
    """One version of a stored voice, and the key under which it is cached."""

    store: VoiceStore
    name: str
    stamp: Hashable


class VoiceLibrary:
    """Finds, prepares and stores the voices that one caller may use: by default, the operator.

    It is thread-safe. Every method but `seen_by`, `peek`, `is_bundled` and `in` may block.
    """

    def __init__(
        self, folder: ModelFolder, is_own: IsOwn, voice_dir: Path | None, use_cuda: bool
    ) -> None:
        self._limits = VoiceLimits(folder, is_own)
        self._frontend = Frontend(folder, self._limits, use_cuda=use_cuda)
        self._caller = DEFAULT_CALLER
        # The caller writes to the first store, and reads them all in order. The last is shared.
        self._stores = [] if voice_dir is None else [VoiceStore(voice_dir)]
        spk2info = _read_model_voices(folder.path / "spk2info.pt", self._limits)
        self._model_voices = spk2info.voices
        self._default_name = self._choose_default(spk2info.speakers)
        self._bundled_names = () if self._default_name in self._model_voices else BUNDLED_NAMES
        # Apart, so that a flood of one-off clips cannot push out the named voices.
        self._bundled: OnceCache[Voice] = OnceCache(len(BUNDLED_NAMES))
        self._stored: OnceCache[Voice] = OnceCache(STORED_CACHE_SIZE)
        self._clips: OnceCache[Voice] = OnceCache(CLIP_CACHE_SIZE)

    @property
    def can_store(self) -> bool:
        """Whether there is a voice folder, and the caller may add voices to it."""
        return bool(self._stores) and self._caller.can_store

    def seen_by(self, caller: Caller) -> VoiceLibrary:
        """Return the library as a caller sees it: the shared voices and its own, but no other's."""
        view = copy.copy(self)
        view._caller = caller
        view._stores = self._stores[-1:]
        if view._stores and not caller.is_operator:
            view._stores.insert(0, self._stores[-1].private_store(caller.name))
        return view

    @property
    def clip_device(self) -> str:
        """Where clips are tokenised: cuda or cpu, or nothing if the model takes none."""
        return self._frontend.device

    def prepare_test_clip(self) -> None:
        """Run a bundled clip through both ONNX models, to show that they work."""
        self._frontend.make_voice(*bundled_clip(DEFAULT_NAME))

    def warm_up(self) -> None:
        """Do now what would delay the first request with a clip or a stored voice."""
        self._frontend.warm_up()
        if self._stores:
            key = self._frontend.key  # reads both ONNX files, once
            logger.info("Voices are stored in %s (model key %.8s)", self._stores[0].folder, key)

    def get(self, name: str | None) -> Voice:
        """Return the voice of that name, or the default voice if there is no name."""
        name = self.resolve(name)
        if name in self._model_voices:
            return self._model_voices[name]
        if self.is_bundled(name):
            return self._bundled.get(name, lambda: self._frontend.make_voice(*bundled_clip(name)))
        found = self._find(name)
        if found is None:
            raise self._not_found(name)
        return self._stored.get(found, lambda: self._frontend.adapt(found.store.read(name)))

    def peek(self, name: str | None) -> Voice | None:
        """What `get` would return, if that takes no more than a stat."""
        name = self.resolve(name)
        if name in self._model_voices:
            return self._model_voices[name]
        if self.is_bundled(name):
            return self._bundled.peek(name)
        return self._stored.peek(self._find(name))

    def __contains__(self, name: object) -> bool:
        """Whether there is a voice of that name. This takes no more than a stat."""
        name = names.canonical(str(name))
        return name in self._model_voices or name in self._bundled_names or self._is_stored(name)

    def is_bundled(self, name: str) -> bool:
        """Whether the name means a bundled voice. All but the default give way to a namesake."""
        if name not in self._bundled_names or name in self._model_voices:
            return False
        return name == self._default_name or not self._is_stored(name)

    def from_clip(self, data: bytes, transcript: str) -> Voice:
        """Return the voice in a reference clip, without storing it."""
        # With the caller in the key, a quick answer does not betray that another sent this clip.
        key = (self._caller.name, hashlib.sha256(data).digest(), transcript)
        return self._clips.get(key, lambda: self._frontend.prepare(data, transcript))

    def speech_tokens(self, data: bytes) -> NDArray[np.int32]:
        """What a recording says, as the source of a voice conversion."""
        return self._frontend.speech_tokens(data)

    def list(self) -> builtins.list[VoiceInfo]:
        """The default voice, the other built-in ones, then the stored ones by name."""
        default = self._default_name
        infos = {name: describe_bundled(name) for name in BUNDLED_NAMES if self.is_bundled(name)}
        for name in sorted(self._model_voices, key=lambda name: name != default):
            voice = self._model_voices[name]
            infos[name] = describe(name, voice, "model", is_default=name == default)
        headers = {h.info.name: h for store in reversed(self._stores) for h in store.headers()}
        for name, header in sorted(headers.items()):
            infos[name] = _warn(infos[name], _HIDDEN) if name in infos else self._describe(header)
        return [*infos.values()]

    def add(self, name: str, clip: bytes, transcript: str, *, replace: bool = False) -> VoiceInfo:
        """Store the voice in a clip, among the caller's own."""
        store = self._require_store()
        name = self._claim(name, replace)
        store.check_writable([name], replace=replace)  # before the slow part
        voice = self.from_clip(clip, transcript)
        stored = StoredVoice(name, voice, self._frontend.key, clip)
        store.write([stored], replace=replace, by=self._caller)
        return describe(name, voice, "store")

    def remove(self, name: str) -> None:
        """Delete one of the caller's own voices."""
        store = self._require_store()
        if self._is_built_in(names.canonical(name)) or self.is_bundled(name):
            raise InvalidRequestError(f"the voice {name!r} is built in and cannot be removed")
        if self._is_shared(name):
            raise PermissionDeniedError(_SHARED.format(name))
        if not self._is_stored(name):
            raise self._not_found(name)
        store.remove(name, by=self._caller)

    def import_spk2info(self, data: bytes, *, replace: bool = False) -> builtins.list[VoiceInfo]:
        """Store every voice of a spk2info.pt file, or none if one is refused."""
        store = self._require_store()
        try:
            voices = read_spk2info(data, self._limits).voices
        except ValueError as error:
            raise InvalidRequestError(f"the spk2info file cannot be imported: {error}") from error
        if not voices:
            raise InvalidRequestError("the spk2info file holds no voices")
        key = self._frontend.key
        stored = [
            StoredVoice(self._claim(name, replace), voices[name], key, None) for name in voices
        ]
        store.write(stored, replace=replace, by=self._caller)
        return [describe(name, voice, "store") for name, voice in voices.items()]

    def _choose_default(self, speakers: builtins.list[str]) -> str:
        """Choose the model's first speaker that has not lost its prompt, or else the bundled voice.

        A clone that a program saved into the folder is somebody's voice, and no default.
        """
        voices = self._model_voices
        whole = [name for name in speakers if not has_lost_prompt(voices[name])]
        remnants = [] if self._frontend.takes_clips else [*voices]
        return [*whole, *remnants, DEFAULT_NAME][0]

    def resolve(self, name: str | None) -> str:
        """Return the canonical name of the voice that a request means."""
        if not name or (name == _UPSTREAMS_DEFAULT and name not in self):
            return self._default_name
        return names.canonical(name)

    def _is_stored(self, name: str) -> bool:
        return self._find(name) is not None

    def _is_shared(self, name: str) -> bool:
        """Whether the name means a stored voice that the caller may use but not change."""
        found = self._find(name)
        return found is not None and found.store is not self._stores[0]

    def _find(self, name: str) -> _Found | None:
        for store in self._stores:
            stamp = store.stamp(name)
            if stamp is not None:
                return _Found(store, name, stamp)
        return None

    def _describe(self, header: Header) -> VoiceInfo:
        if header.has_clip or header.model_key == self._frontend.key:
            return header.info
        return _warn(header.info, FOREIGN)

    def _not_found(self, name: str) -> VoiceNotFoundError:
        bundled = filter(self.is_bundled, BUNDLED_NAMES)
        built_in = [*dict.fromkeys([self._default_name, *bundled, *self._model_voices])]
        return not_found(name, self._stores, built_in)

    def _is_built_in(self, name: str) -> bool:
        return name in self._model_voices or name == self._default_name

    def _claim(self, name: str, replace: bool) -> str:
        """Return a new voice's canonical name, unless it belongs to a built-in or shared one."""
        name = names.checked(name)
        if self._is_built_in(name):
            raise VoiceExistsError(f"the voice {name!r} is built in; choose another name")
        if self._is_shared(name):
            raise (PermissionDeniedError if replace else VoiceExistsError)(_SHARED.format(name))
        return name

    def _require_store(self) -> VoiceStore:
        if not self._caller.can_store:
            raise PermissionDeniedError("this key may use voices, but not add or remove them")
        if not self._stores:
            raise ConfigurationError("to store voices, the server needs --voice-dir")
        return self._stores[0]


def _read_model_voices(path: Path, limits: VoiceLimits) -> Spk2Info:
    try:
        spk2info = read_spk2info(path.read_bytes(), limits)
    except FileNotFoundError:
        return Spk2Info({}, [])
    except OSError as error:
        raise ModelFolderError(f"{path} cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise ModelFolderError(f"{path} cannot be used: {error}") from error
    for name, voice in spk2info.voices.items():
        if has_lost_prompt(voice):
            logger.warning("The voice %r of %s: %s", name, path, voice.warnings[0])
    return spk2info


def _warn(info: VoiceInfo, warning: str) -> VoiceInfo:
    return dataclasses.replace(info, warnings=(*info.warnings, warning))
