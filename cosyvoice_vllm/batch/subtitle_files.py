"""Writes SRT and WebVTT."""

import html
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from cosyvoice_vllm.core.extras import needs_server
from cosyvoice_vllm.core.files import open_atomically

# SRT has no escapes. An invisible word joiner keeps a tag or an arrow from being taken for one.
_SRT_SYNTAX = re.compile(r"<(?=\s*[/A-Za-z])|\{(?=\\|\w:)|--(?=>)")


class SubtitleFile:
    """An SRT or WebVTT file that is being written."""

    def __init__(self, file: BinaryIO, is_vtt: bool) -> None:
        self._file = file
        self._is_vtt = is_vtt
        self._number = 0
        if is_vtt:
            file.write(b"WEBVTT\n\n")

    def add(self, start: float, end: float, text: str) -> None:
        """Write one cue. Times are in seconds, and the text holds no empty line."""
        self._number += 1
        times = f"{timestamp(start)} --> {timestamp(end)}"
        if self._is_vtt:
            text = html.escape(text, quote=False)
        else:
            times = times.replace(".", ",")
            text = _SRT_SYNTAX.sub("\\g<0>\u2060", text)
        self._file.write(f"{self._number}\n{times}\n{text}\n\n".encode())


@contextmanager
def open_subtitles(path: Path) -> Iterator[SubtitleFile]:
    """Write WebVTT if the name ends in .vtt, or else SRT. The file appears whole or not at all."""
    with open_atomically(path) as file:
        yield SubtitleFile(file, path.suffix.lower() == ".vtt")


def shown(text: str) -> str:
    """Return a text without its tags and what they hide. Only a text with tags needs the extra."""
    if not re.search(r"[<＜\[\x1b]", text):
        return text
    with needs_server("[text]"):
        from cosyvoice_vllm.text import without_tags
    return without_tags(text)


def timestamp(seconds: float) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}.{milliseconds:03}"
