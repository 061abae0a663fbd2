"""Turns --model-dir into a checked local folder."""

import logging
import os
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

from cosyvoice_vllm.checkpoint.config import QWEN_FOLDER, ModelConfig
from cosyvoice_vllm.checkpoint.families import FAMILIES, Family
from cosyvoice_vllm.core.environment import keep_private
from cosyvoice_vllm.core.errors import ModelFolderError

_log = logging.getLogger(__name__)

_WEIGHTS = ("llm.pt", "flow.pt", "hift.pt")
_QWEN_FILES = ("config.json", "vocab.json", "merges.txt", "tokenizer_config.json")
_REQUIRED = (*_WEIGHTS, *(f"{QWEN_FOLDER}/{name}" for name in _QWEN_FILES))
_OTHER_VERSIONS = {"cosyvoice3.yaml": "CosyVoice 3", "cosyvoice.yaml": "CosyVoice 1"}
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    family: Family
    config: ModelConfig

    @property
    def weight_files(self) -> tuple[Path, ...]:
        """The LM's, the flow's and the vocoder's."""
        return tuple(self.path / name for name in _WEIGHTS)

    @property
    def tokenizer_path(self) -> Path:
        return self.path / QWEN_FOLDER


def open_folder(model_dir: str | os.PathLike[str]) -> ModelFolder:
    """Check a local folder, or download the Hugging Face repository of that name."""
    path = Path(model_dir).expanduser()
    if not path.exists() and _is_repository_id(str(model_dir)):
        path = _download(str(model_dir))
    try:
        family = _family_of(path)
        _check_files(path, family)
    except OSError as error:
        raise ModelFolderError(f"The model folder {path} cannot be read: {error}.") from error
    return ModelFolder(path.resolve(), family, family.read_config(path))


def _is_repository_id(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) is not None


def _download(repository: str) -> Path:
    keep_private()
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        wanted = ["spk2info.pt", *_OTHER_VERSIONS]
        for family in FAMILIES:
            wanted += (names := [family.yaml_file, *_REQUIRED, *family.clip_models])
            cached = [try_to_load_from_cache(repository, name) for name in names]
            if all(isinstance(file, str) for file in cached):
                return Path(str(cached[0])).parent
        _log.info("%s is not a local folder; downloading it from Hugging Face", repository)
        return Path(snapshot_download(repository, allow_patterns=wanted))
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise ModelFolderError(
            f"{repository} is not a local folder and could not be downloaded from Hugging Face "
            f"({cause})."
        ) from error


def _family_of(path: Path) -> Family:
    """By its YAML file. Without any it is taken for the first, whose files it then lacks."""
    if not path.is_dir():
        problem = "is a file, not a folder" if path.exists() else "does not exist"
        raise ModelFolderError(f"The model folder {path} {problem}.")
    for family in FAMILIES:
        if (path / family.yaml_file).exists():
            return family
    for name, version in _OTHER_VERSIONS.items():
        if (path / name).exists():
            raise ModelFolderError(
                f"{path} has {name} and no {FAMILIES[0].yaml_file}, so it holds a {version} model, "
                f"and only {' and '.join(family.name for family in FAMILIES)} is supported."
            )
    return FAMILIES[0]


def _check_files(path: Path, family: Family) -> None:
    required = family.yaml_file, *_REQUIRED
    if missing := [name for name in required if not (path / name).is_file()]:
        raise ModelFolderError(f"The model folder {path} lacks {', '.join(missing)}.")
    for name in (*required, *family.clip_models, "spk2info.pt"):
        if (path / name).is_file():
            _check_file(path / name)


def _check_file(file: Path) -> None:
    with file.open("rb") as stream:
        start = stream.read(len(_LFS_POINTER))
    if start == _LFS_POINTER:
        raise ModelFolderError(
            f"{file} is a Git LFS pointer, not the file itself: run `git lfs pull` in its folder."
        )
    if not start or (start.startswith(b"PK") and not zipfile.is_zipfile(file)):
        raise ModelFolderError(f"{file} is truncated: download it again.")
