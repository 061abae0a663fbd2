"""Keeps a folder's last command, so that the page of doubts can give one that retakes a segment."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from cosyvoice_vllm.batch.outputs import read_record, relative_path, write_record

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
        return cls(kept, relative_path(Path.cwd(), folder), relative_path(page, folder), outdated)

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / NAME
        return read_record(path, cls) if path.exists() else cls()

    def write(self, folder: Path) -> None:
        write_record(folder / NAME, vars(self))

    def retake_command(self, folder: Path, where: str) -> str:
        flags = ["--proofread", f"--retake={where}"]
        if not self.command:
            return f"Run the command that made this folder again, with {shlex.join(flags)}"
        directory = shlex.quote(str((folder.resolve() / self.directory).resolve()))
        return f"cd {directory} && {shlex.join([self.command[0], *flags, *self.command[1:]])}"
