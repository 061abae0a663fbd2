"""Parses SRT, WebVTT and ASS into timed lines of text, without their markup."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pysubs2
from pysubs2 import SSAEvent

from cosyvoice_vllm.batch.subtitle_files import timestamp
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.narration.passages import Passage
from cosyvoice_vllm.narration.record import Place, Record, at_line

_MAX_HOURS = 24
_MAX_LENGTH = 5000  # of a cue
# One character for one, so that a match in the result has the same span in the line.
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "。、\u3000\xa0\t\u200e\u200f", ".,     "
)
_TIME = r"(-?) ?(?:(\d{1,9}) ?: ?)?(\d{1,3}) ?: ?(\d\d?)(?: ?[.,;] ?(\d{1,9})|:(\d{3}))?"
_ARROW = r"(?:(?:[-–—=] ?){1,4}(?:[>》〉]|&gt;)|→|(?<=[.,]\d{3} )[-–—~]{1,3})"
_TIMING = re.compile(
    rf"(?:\d{{1,6}} +)?{_TIME} *+{_ARROW} *+{_TIME}(?![\d:.,])(?: +[A-Za-z][\w-]*:\S+)*+"
)
_BAD_TIMING = re.compile(r"-?\d[\w:.,; -]{0,30}?-- ?> *[\w:.,;-]*$")
_VTT_BLOCK = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|$)")
_VOICE_TAG = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]*)>")
_TAG = re.compile(
    r"</?(?:[ibusc]|font|span|em|strong|ruby|p)(?:\.[^\s<>]*|\s+[\w-]+\s*=[^<>]*)?\s*>"
    r"|</?(?:v|lang)(?:[.\s][^<>]*)?>|</rt>|<\d+:[\d:.]+>|\{(?:\\|[a-z]:)[^{}]*\}",
    re.IGNORECASE,
)
_RUBY = re.compile(r"<rt>([^<]*)")
_ASS_DRAWING = re.compile(r"\{(?=[^{}]*\\p[1-9])[^{}]*\}[^{]*")
_ASS_BRACES = re.compile(r"\{([^{}]*)\}")
_ASS_TIME = re.compile(r"\s*-?\d\d?:\d\d?:\d\d?(?:[.,]\d+)?\s*")


class Line(NamedTuple):
    text: str
    speaker: str = ""  # from WebVTT's <v> tag


@dataclass
class Cue:
    """One cue: its lines as the file has them, and then the passages that are spoken of them."""

    start: float  # in seconds
    end: float
    place: Place
    lines: list[Line]
    name: str  # of the speaker, in ASS
    style: str
    passages: list[Passage] = field(default_factory=list)  # one for each turn to speak
    opens_turn: bool = False  # whether a dash or a label shows that another speaker begins

    @property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)


def read_cues(text: str, kind: str, path: Path, record: Record) -> list[Cue]:
    """Return the cues in the order of their times. One that starts before zero starts at zero."""
    if text.lstrip().startswith("WEBVTT"):  # whatever a download called it
        kind = "vtt"
    events = _ass_events(text, path) if kind == "ass" else _timed_events(text, kind, path, record)
    cues = []
    for number, event in enumerate(events, 1):
        start = max(0, event.start / 1000)
        place = Place(1, number, f"cue {number} at {timestamp(start)}")
        where = f"{path}, {place.name}"
        written = _ASS_DRAWING.sub("", event.text) if kind == "ass" else event.text
        if max(event.start, event.end) > pysubs2.make_time(h=_MAX_HOURS):
            raise InvalidRequestError(f"{where}: The limit is {_MAX_HOURS} hours.")
        if len(written) > _MAX_LENGTH:
            raise InvalidRequestError(f"{where}: The limit is {_MAX_LENGTH} characters.")
        lines = list(_plain_lines(written, kind, place, record))
        cue = Cue(start, event.end / 1000, place, lines, event.name.strip(), event.style)
        if event.is_comment:
            record.add(place, "comment", cue.text)
        else:
            cues.append(cue)
    return sorted(cues, key=lambda cue: cue.start)


def _plain_lines(text: str, kind: str, place: Place, record: Record) -> Iterator[Line]:
    if kind == "ass":
        for braces in _ASS_BRACES.findall(text):
            record.add(place, "comment", braces.partition("\\")[0])
        text = _ASS_BRACES.sub("", text)
    for reading in _RUBY.findall(text):
        record.add(place, "ruby", reading)
    for written in re.split(r"\n|\\[Nn]|<br ?/?>|(?=<v[ .])", _RUBY.sub("", text)):
        voice = _VOICE_TAG.search(written)
        words = html.unescape(_TAG.sub("", written)).replace(r"\h", " ").split()
        if words or voice:
            yield Line(" ".join(words), html.unescape(voice[1]).strip() if voice else "")


def _ass_events(text: str, path: Path) -> list[SSAEvent]:
    for number, line in enumerate(text.split("\n"), 1):
        times = line.split(",", 3)[1:3] if line.lstrip().startswith("Dialogue:") else []
        if not all(map(_ASS_TIME.fullmatch, times)):  # pysubs2 would misplace such a line
            raise InvalidRequestError(f"{path}, line {number}: Write its times as in 0:01:02.50.")
    try:
        return pysubs2.SSAFile.from_string(text, "ass").events
    except (pysubs2.Pysubs2Error, ValueError, LookupError, TypeError) as error:
        raise InvalidRequestError(f"{path} cannot be read as ASS: {error}") from error


def _timed_events(text: str, kind: str, path: Path, record: Record) -> list[SSAEvent]:
    """Parse SRT or WebVTT. All text after a timing line is its cue's, but notes and cue numbers."""
    events: list[SSAEvent] = []
    lines = [line.strip() for line in text.split("\n")]
    timings = _timings(lines, kind, path)
    names = _cue_names(lines, timings, kind)
    outside = "text before the first cue"  # the rule for lines that belong to no cue
    for index, line in enumerate(lines):
        if timing := timings.get(index):
            times = timing.groups()
            events.append(SSAEvent(_milliseconds(times[:6]), _milliseconds(times[6:]), style=""))
            line = line[timing.end() :]
            outside = ""
        elif kind == "vtt" and not (index and lines[index - 1]):
            if _VTT_BLOCK.match(line):
                outside = "comment" if line.startswith("NOTE") else "markup"
            elif line:
                outside = "" if events else "text before the first cue"
        if not line or index in names or outside == "markup":
            continue
        if outside:
            record.add(at_line(index + 1), outside, line)
        elif len(events[-1].text) <= _MAX_LENGTH:  # past that, it is refused anyway
            events[-1].text += f"{line}\n"
    return events


def _timings(lines: list[str], kind: str, path: Path) -> dict[int, re.Match[str]]:
    """Find the timing lines. A cue's text may also hold two times, or even an arrow."""
    timings: dict[int, re.Match[str]] = {}
    for index, line in enumerate(lines):
        narrow = line[:400].translate(_NARROW).rstrip()
        may_open = index - 1 not in timings
        timing = _TIMING.match(narrow)
        if timing:
            is_exact = bool(timing[5] and timing[11])
            above = lines[max(0, index - 2) : index]
            may_open &= is_exact or index < 2 or not all(above) or above[-1].isdigit()
            if may_open + is_exact + (timing.end() == len(narrow)) >= 2:
                timings[index] = timing
        elif may_open and _BAD_TIMING.match(narrow):
            mark = "." if kind == "vtt" else ","
            raise InvalidRequestError(
                f"{path}, line {index + 1}: These times are not written as in "
                f"00:01:02{mark}500 --> 00:01:04{mark}000."
            )
    return timings


def _cue_names(lines: list[str], timings: dict[int, re.Match[str]], kind: str) -> set[int]:
    """Find the lines that only number or name the cue below them."""
    names: set[int] = set()
    for count, index in enumerate(timings):
        above = next((own for own in range(index - 1, -1, -1) if lines[own]), index)
        is_apart = above == index - 1 and not (above and lines[above - 1])
        is_numbered = not count or bool(names)  # as the cues before it are
        is_number = lines[above].isdigit() and above - 1 not in timings
        if (is_number and (is_numbered or is_apart)) or (is_apart and kind == "vtt"):
            names.add(above)
    return names - timings.keys()


def _milliseconds(parts: tuple[str | None, ...]) -> int:
    sign, hours, minutes, seconds, fraction, milliseconds = (part or "" for part in parts)
    whole = int(hours or 0) * 3600 + int(minutes) * 60 + int(seconds)
    return round(1000 * float(f"{sign}{whole}.{fraction or milliseconds}"))
