"""Keeps a folder's last command, so that the page of doubts can give one that retakes a segment."""

import json
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.core.files import write_atomically

FORMAT = 1
NAME = ".run.json"
PAGE_NAME = "proofreading.html"
# A key is a secret, and the others were meant for that one run.
_NOT_KEPT = {"--api-key": 1, "--retake": 1, "--prune": 0, "--overwrite": 0, "--proofread": 0}


@dataclass(frozen=True)
class LastRun:
    """Its paths start from the folder, so that it can be moved together with the input."""

    command: list[str] = field(default_factory=list)  # empty if it is not known
    directory: str = "."  # in which the command ran
    page: str = PAGE_NAME
    outdated: list[str] = field(default_factory=list)  # rows that a book no longer has

    @classmethod
    def of(cls, folder: Path, command: Sequence[str], page: Path, outdated: list[str]) -> Self:
        kept = []
        words = iter(command)
        for word in words:
            flag, equals, _ = word.partition("=")
            if flag not in _NOT_KEPT:
                kept.append(word)
            elif _NOT_KEPT[flag] and not equals:
                next(words)
        start = folder.resolve()
        page_path = os.path.relpath(page.resolve(), start)
        return cls(kept, os.path.relpath(Path.cwd(), start), page_path, outdated)

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / NAME
        match json.loads(path.read_bytes()) if path.exists() else None:
            case None:
                return cls()
            case {
                "format": 1,
                "command": [*command],
                "directory": str(cwd),
                "page": str(page),
            } as run:
                return cls(command, cwd, page, run.get("outdated", []))
        raise ConfigurationError(f"{path} is damaged, or needs a newer cosyvoice-vllm.")

    def write(self, folder: Path) -> None:
        write_atomically(folder / NAME, json.dumps({"format": FORMAT, **vars(self)}).encode())

    def retake_command(self, folder: Path, where: str) -> str:
        flags = ["--proofread", f"--retake={where}"]
        if not self.command:
            return f"Run the command that made this folder again, with {shlex.join(flags)}"
        directory = shlex.quote(str((folder.resolve() / self.directory).resolve()))
        return f"cd {directory} && {shlex.join([self.command[0], *flags, *self.command[1:]])}"
