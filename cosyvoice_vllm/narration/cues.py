"""Reads SRT, WebVTT and ASS into what each speaker says, and when."""

import html
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pysubs2
from pysubs2.formats import SubripFormat, WebVTTFormat

from cosyvoice_vllm.batch.subtitle_files import timestamp
from cosyvoice_vllm.core.errors import InvalidRequestError, NothingToSpeakError
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.reading import read_text
from cosyvoice_vllm.narration.passages import Passage

_log = logging.getLogger(__name__)
_MAX_HOURS = 24
_MAX_CUE_LENGTH = 5000
_NEXT_NUMBER = "\n0"  # pysubs2 drops a cue's last line if it is a number
_TIMING = re.compile(r"\s*-?\d[\d:.,\s]*(?:-+|[–—])\s?>")
_VOICE_TAG = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]*)>")
_TAG = re.compile(r"<rt>[^<]*|</?[A-Za-z][^<>]*>|<\d[\d:.]*>|\{[^{}]*\}")
_DASH = re.compile(r"^\s*(?:[-–—]|>>)+\s*")
_LABEL = re.compile(
    r"\s*(?:([^\W\d][\w .'’-]{0,30}?)\s*(?:\([^()]*\)\s*)?[:：]|\[([^\[\]]{1,30})\]:?)"
)
# Descriptions for those who cannot hear, such as [door slams], and the signs of music.
_DESCRIPTION = re.compile(
    r"\[[^\[\]]*\]|【[^【】]*】|\([^()a-z\d]*\)|^\s*[(（][^()（）]*[)）]|[♪♫♬]"
)


@dataclass(frozen=True)
class Cue:
    start: float  # in seconds
    end: float
    passages: tuple[Passage, ...]  # one for each turn to speak


def read_cues(path: Path, kind: str, encoding: str | None, voices: Mapping[str, str]) -> list[Cue]:
    """In the order of their times. `kind` is srt, vtt or ass; `voices` has one for each label."""
    speakers = _Speakers(voices)
    cues = {}  # ASS repeats a line for each layer of an effect
    for number, event in enumerate(_events(read_text(path, encoding), kind, path), 1):
        place = f"cue {number} at {timestamp(event.start / 1000)}"
        if max(event.start, event.end) > _MAX_HOURS * 3_600_000:
            raise InvalidRequestError(f"{path}, {place}: The limit is {_MAX_HOURS} hours.")
        if len(event.text) > _MAX_CUE_LENGTH and not event.is_drawing:
            raise InvalidRequestError(
                f"{path}, {place}: The limit is {_MAX_CUE_LENGTH} characters."
            )
        turns = () if event.is_comment or event.is_drawing else tuple(speakers.turns(event))
        if turns:
            passages = tuple(Passage(text, place, voice) for text, voice in turns)
            cues[event.start, turns] = Cue(max(0, event.start) / 1000, event.end / 1000, passages)
    if not cues:
        raise NothingToSpeakError(f"{path} holds no {kind.upper()} cue with something to speak.")
    speakers.warn_of_unused()
    return sorted(cues.values(), key=lambda cue: cue.start)


def _events(text: str, kind: str, path: Path) -> list[pysubs2.SSAEvent]:
    if text.lstrip().startswith("WEBVTT"):  # whatever a download called it
        kind = "vtt"
    if kind != "ass":
        text = "\n".join(_cue_lines(text, kind, path))
    try:
        return pysubs2.SSAFile.from_string(text, kind, keep_html_tags=True).events
    except (pysubs2.Pysubs2Error, ValueError, LookupError, TypeError) as error:
        raise InvalidRequestError(f"{path} cannot be read as {kind.upper()}: {error}") from error


def _cue_lines(text: str, kind: str, path: Path) -> Iterator[str]:
    """Only the cues, since pysubs2 takes a bad time, a note or a cue's name for spoken text."""
    pattern = (WebVTTFormat if kind == "vtt" else SubripFormat).TIMESTAMP
    lines = text.split("\n")
    is_in_cue = False
    for number, (line, below) in enumerate(zip(lines, [*lines[1:], ""], strict=True), 1):
        if _TIMING.match(line):
            if len(pattern.findall(line)) != 2:
                raise InvalidRequestError(
                    f"{path}, line {number}: These times are not written as in "
                    f"00:01:02{'.' if kind == 'vtt' else ','}500 --> 00:01:04"
                    f"{'.' if kind == 'vtt' else ','}000."
                )
            yield _NEXT_NUMBER
            is_in_cue = True
        elif (kind == "vtt" and not line) or (line.strip().isdigit() and _TIMING.match(below)):
            is_in_cue = False
        if is_in_cue:
            yield line
    yield _NEXT_NUMBER


class _Speakers:
    def __init__(self, voices: Mapping[str, str]) -> None:
        self._voices = {label.casefold(): voice for label, voice in voices.items()}
        self._seen: set[str] = set()

    def turns(self, event: pysubs2.SSAEvent) -> Iterator[tuple[str, str | None]]:
        """Each turn's text and voice. A label or a dash at a line's start begins a turn."""
        usual = self._voice(event.name) or self._voices.get(event.style.casefold())
        self._seen.add(event.style.casefold())
        turns: list[tuple[list[str], str | None]] = [([], usual)]
        for line in re.split(r"\\[Nn]|(?=<v[ .])", event.text.replace(r"\h", " ")):
            tag = _VOICE_TAG.search(line)
            text, has_dash = _DASH.subn("", html.unescape(_TAG.sub("", line)))
            label, text = (html.unescape(tag[1]), text) if tag else self._split_label(text)
            if label or has_dash:
                turns.append(([], self._voice(label) or usual))
            turns[-1][0].append(text)
        for lines, voice in turns:
            if signs.has_words(text := signs.tidy(_DESCRIPTION.sub(" ", "\n".join(lines)))):
                yield text, voice

    def warn_of_unused(self) -> None:
        if unused := self._voices.keys() - self._seen:
            labels = ", ".join(sorted(self._seen - {"", "default"})[:20]) or "none"
            _log.warning(
                "No cue has the speaker %s. Labels: %s.", ", ".join(sorted(unused)), labels
            )

    def _split_label(self, line: str) -> tuple[str, str]:
        """Words before a colon are a label if they are in capitals, or were given a voice."""
        if match := _LABEL.match(line):
            label = match[1] or match[2]
            if label.casefold() in self._voices or (match[1] and label.isupper()):
                return label, line[match.end() :]
        return "", line

    def _voice(self, label: str) -> str | None:
        self._seen.add(label := label.strip().casefold())
        return self._voices.get(label)
