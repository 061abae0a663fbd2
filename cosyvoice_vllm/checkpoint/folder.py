"""Turns --model-dir into a checked local folder."""

import logging
import os
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

from cosyvoice_vllm.checkpoint.config import QWEN_FOLDER, ModelConfig
from cosyvoice_vllm.checkpoint.families import COSYVOICE2, FAMILIES, OLD_YAML_FILE, Family
from cosyvoice_vllm.checkpoint.hyperparameters import Hyperparameters
from cosyvoice_vllm.core.environment import keep_private
from cosyvoice_vllm.core.errors import ModelFolderError
from cosyvoice_vllm.core.settings import DEFAULT_LLM_FILE

_log = logging.getLogger(__name__)

_ACOUSTIC_WEIGHTS = ("flow.pt", "hift.pt")
_QWEN_FILES = ("config.json", "vocab.json", "merges.txt", "tokenizer_config.json")
_REQUIRED = (*_ACOUSTIC_WEIGHTS, *(f"{QWEN_FOLDER}/{name}" for name in _QWEN_FILES))
_REVISIONS = {family.repository.lower(): family.revision for family in FAMILIES}
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    family: Family
    config: ModelConfig
    llm_file: str = DEFAULT_LLM_FILE

    @property
    def weight_files(self) -> tuple[Path, ...]:
        """The weight files of the LM, the flow and the vocoder, in that order."""
        return tuple(self.path / name for name in (self.llm_file, *_ACOUSTIC_WEIGHTS))

    @property
    def llm_path(self) -> Path:
        return self.path / self.llm_file

    @property
    def tokenizer_path(self) -> Path:
        return self.path / QWEN_FOLDER


def open_folder(model_dir: str | os.PathLike[str], llm_file: str = DEFAULT_LLM_FILE) -> ModelFolder:
    """Check a local folder, or download the Hugging Face repository of that name."""
    path = Path(model_dir).expanduser()
    if not path.exists() and is_repository_id(str(model_dir)):
        path = _download(str(model_dir), llm_file)
    try:
        family = _family_of(path)
        _check_files(path, family, llm_file)
    except OSError as error:
        raise ModelFolderError(f"The model folder {path} cannot be read: {error}.") from error
    return ModelFolder(path.resolve(), family, family.read_config(path), llm_file)


def identify(model_dir: str) -> Family:
    """The family of a folder or of an official id. It needs no weights, and downloads nothing."""
    path = Path(model_dir).expanduser()
    if path.exists() or not is_repository_id(model_dir):
        return _family_of(path)
    for family in FAMILIES:  # ModelScope has the same names under other owners
        if model_dir.lower().endswith(family.repository.lower().removeprefix("funaudiollm")):
            return family
    raise ModelFolderError(
        f"{model_dir} is no folder, and a dry run downloads nothing. Give a folder, or "
        f"{' or '.join(family.repository for family in FAMILIES)}."
    )


def is_repository_id(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) is not None


def _download(repository: str, llm_file: str) -> Path:
    """Download a repository: an official one at its pinned revision, any other at its latest."""
    keep_private()
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    revision = _REVISIONS.get(repository.lower())
    try:
        wanted = ["spk2info.pt", OLD_YAML_FILE]
        for family in FAMILIES:
            wanted += (names := [family.yaml_file, llm_file, *_REQUIRED, *family.clip_models])
            cached = [try_to_load_from_cache(repository, name, revision=revision) for name in names]
            if all(isinstance(file, str) for file in cached):
                return Path(str(cached[0])).parent
        _log.info("%s is not a local folder; downloading it from Hugging Face", repository)
        return Path(snapshot_download(repository, revision=revision, allow_patterns=wanted))
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise ModelFolderError(
            f"{repository} is not a local folder and could not be downloaded from Hugging Face "
            f"({cause}). Set HF_ENDPOINT to a mirror, or give a folder from ModelScope."
        ) from error


def _family_of(path: Path) -> Family:
    """Tell a folder's family by its YAML file."""
    if not path.is_dir():
        problem = "is a file, not a folder" if path.exists() else "does not exist"
        raise ModelFolderError(f"The model folder {path} {problem}.")
    found = [family for family in FAMILIES if (path / family.yaml_file).exists()]
    if found:
        # A stray YAML file of another generation comes without that one's speech tokenizer.
        family = max(found, key=lambda family: (path / family.clip_models[0]).exists())
        if len(found) > 1:
            _log.warning("%s describes several models; %s is used", path, family.yaml_file)
        _check_file(path / family.yaml_file)
        return family
    if not (path / OLD_YAML_FILE).exists():
        names = " or ".join(family.yaml_file for family in FAMILIES)
        raise ModelFolderError(f"The model folder {path} lacks {names}.")
    _check_file(path / OLD_YAML_FILE)
    if not Hyperparameters(path / OLD_YAML_FILE).is_class("flow", COSYVOICE2.classes["flow"]):
        raise ModelFolderError(
            f"{path / OLD_YAML_FILE} describes a CosyVoice 1 model, and only "
            f"{' and '.join(family.name for family in FAMILIES)} are supported."
        )
    _log.warning(
        "%s holds CosyVoice2 as it was before April 2025. Today's %s begins to speak sooner",
        path,
        COSYVOICE2.repository,
    )
    return COSYVOICE2


def _check_files(path: Path, family: Family, llm_file: str) -> None:
    required = llm_file, *_REQUIRED
    if missing := [name for name in required if not (path / name).is_file()]:
        raise ModelFolderError(f"The model folder {path} lacks {', '.join(missing)}.")
    for name in (*required, *family.clip_models, "spk2info.pt"):
        if (path / name).is_file():
            _check_file(path / name)
    _check_tokenizer(path / family.clip_models[0], family)


def _check_tokenizer(file: Path, family: Family) -> None:
    """Refuse another generation's speech tokenizer, whose tokens mean other sounds."""
    size = file.stat().st_size if file.is_file() else None
    for other in FAMILIES:
        if other != family and size == other.tokenizer_bytes:
            raise ModelFolderError(
                f"{file} is {other.name}'s {other.clip_models[0]} under another name: "
                f"take the file from {family.repository}."
            )


def _check_file(file: Path) -> None:
    with file.open("rb") as stream:
        start = stream.read(len(_LFS_POINTER))
    if start == _LFS_POINTER:
        raise ModelFolderError(
            f"{file} is a Git LFS pointer, not the file itself: run `git lfs pull` in its folder."
        )
    if not start or (start.startswith(b"PK") and not zipfile.is_zipfile(file)):
        raise ModelFolderError(f"{file} is truncated: download it again.")
