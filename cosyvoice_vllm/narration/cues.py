"""Turns a subtitle file into what each speaker says, and when."""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path

from cosyvoice_vllm.batch.wrapping import ends_sentence
from cosyvoice_vllm.core.errors import InvalidRequestError, NothingToSpeakError
from cosyvoice_vllm.narration import languages
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.parts import read_text
from cosyvoice_vllm.narration.cue_files import Event, read_events
from cosyvoice_vllm.narration.passages import Passage
from cosyvoice_vllm.narration.record import Record
from cosyvoice_vllm.narration.speakers import Cast, without_directions
from cosyvoice_vllm.text.language import parse_language

_log = logging.getLogger(__name__)
_ADJOINING_SECONDS = 0.5  # the longest gap between two cues that follow each other directly
_MAX_JOINED_SECONDS = 10
_DASH = re.compile(r"^(?:[-–—]+(?!\d)|>>+)\s*")
_HAN = "[\u3041-\u30ff\u3400-\u9fff]"
# Beside a number or a Latin word, a space is a pause only if the word's other side has none.
_PAUSE_SPACE = re.compile(
    rf"({_HAN}[A-Za-z\d]*+)[^\S\n]+(?={_HAN})|({_HAN})[^\S\n]+(?=[A-Za-z\d]++{_HAN})"
)
_LETTER_SPACED = re.compile(rf"(?:{_HAN}\s+){{3,}}{_HAN}")


@dataclass(frozen=True)
class Cue:
    start: float  # in seconds
    end: float
    passages: tuple[Passage, ...]  # one for each turn to speak
    opens_turn: bool = False  # whether a dash or a label shows that another speaker begins


@dataclass(frozen=True)
class Subtitles:
    cues: list[Cue]  # in the order of their times
    cast: Cast
    record: Record


def read_subtitles(
    path: Path,
    kind: str,
    encoding: str | None,
    voices: Mapping[str, str],
    language: str | None = None,
) -> Subtitles:
    """Read a file of the `kind` srt, vtt or ass. `voices` maps speakers' labels to voices."""
    record = Record()
    events = read_events(read_text(path, encoding), kind, path, record)
    events = list(_without_layers(events, record))
    _drop_rolled_lines(events, record)
    _keep_one_language(events, parse_language(language), path, record)
    lines = [_DASH.sub("", line.text) for event in events for line in event.lines]
    cast = Cast(voices, lines, len(events))
    cues = [cue for event in events if (cue := _cue(event, cast, record)).passages]
    if not cues:
        raise NothingToSpeakError(f"{path} holds no {kind.upper()} cue with something to speak.")
    cast.warn_of_unused()
    main = None if language else languages.main_language(lines)
    return Subtitles([_finished(cue, main) for cue in _with_whole_sentences(cues)], cast, record)


def _without_layers(events: list[Event], record: Record) -> Iterator[Event]:
    """Drop empty cues, and the copies of a cue that ASS has for each layer of an effect."""
    seen = set()
    for event in events:
        key = (event.start, event.name, *event.text.split())
        if key in seen:
            record.add(event.place, "repeated line", event.text)
        elif event.lines:
            yield event
        seen.add(key)


def _drop_rolled_lines(events: list[Event], record: Record) -> None:
    """In captions that scroll or grow, as YouTube's do, keep each word where it first shows."""
    repeats = [(event, _repeated_start(before, event)) for before, event in pairwise(events)]
    evidence = 0  # people repeat themselves too, but not as a line above new words
    for event, repeat in repeats:
        if repeat and (repeat != event.text or event.end - event.start < 0.1):
            evidence += 2 if repeat.startswith(event.lines[0].text) else 1
    if evidence < 2 or 3 * sum(bool(repeat) for _, repeat in repeats) < len(repeats):
        return
    growing = events[0]
    for event, repeat in repeats:
        if repeat:
            record.add(event.place, "repeated line", repeat)
            if grown := event.text[len(repeat) :].partition("\n")[0]:
                last = growing.lines.pop()
                growing.lines.append(last._replace(text=last.text + grown))
                growing.end = event.end
            del event.lines[: repeat.count("\n") + 1]
        if event.lines:
            growing = event


def _repeated_start(before: Event, event: Event) -> str:
    """Return the start of this cue that repeats the last lines of the cue before it."""
    if event.start - before.end > _ADJOINING_SECONDS:
        return ""
    text = event.text.replace("\n", " ")
    for count in range(min(len(before.lines), 4), 0, -1):
        ending = " ".join(line.text for line in before.lines[-count:])
        cuts_word = re.fullmatch("[A-Za-z]{2}", text[len(ending) - 1 : len(ending) + 1])
        if text.startswith(ending) and not cuts_word:
            return event.text[: len(ending)]
    return ""


def _keep_one_language(events: list[Event], wanted: str | None, path: Path, record: Record) -> None:
    """In a bilingual file, drop the lines that translate those in the wanted language."""
    shown = (event for event in events if event.lines)
    screens = [list(own) for _, own in groupby(shown, lambda event: event.start)]
    texts = [[line.text for event in screen for line in event.lines] for screen in screens]
    pair = languages.two_languages(texts)
    if pair is None or (len(screens) < 2 and wanted is None):
        return
    chosen = "zh" if wanted == "yue" else wanted or pair[0]
    if chosen not in pair:
        raise InvalidRequestError(f"{path} is in {' and '.join(pair)}. Give one as --lang.")
    if wanted is None:
        _log.warning("%s is in %s and %s. The first is spoken; --lang chooses.", path, *pair)
    for screen, lines in zip(screens, texts, strict=True):
        found = languages.line_languages(lines, pair)
        owned = [(event, line) for event in screen for line in event.lines]
        for (event, line), language in zip(owned, found, strict=True):
            if language != chosen and chosen in found:
                record.add(event.place, "other language", line.text)
                event.lines.remove(line)


def _cue(event: Event, cast: Cast, record: Record) -> Cue:
    """Split an event into turns. A label or a dash at a line's start begins one."""
    usual = event.name
    if cast.is_named(event.style) and not cast.is_named(event.name):
        usual = event.style
    turns: list[tuple[str, list[str]]] = [("", [])]
    for line in event.lines:
        text, has_dash = _DASH.subn("", line.text)
        label = line.speaker
        if not label:
            label, text = cast.split(text, event.place, record)
        if label or has_dash:
            turns.append((label, []))
        turns[-1][1].append(text)
    passages = []
    for label, lines in turns:
        text = without_directions("\n".join(lines), event.place, record, is_script=False)
        text = signs.tidy(_with_commas(re.sub("[♪♫♬]", " ", text).strip()))
        if signs.has_words(text):
            voice = cast.take_turn(label) or cast.take_turn(usual)
            passages.append(Passage(text, event.place.name, voice))
    opens_turn = bool(event.lines) and not (turns[0][1] or event.lines[0].speaker)
    return Cue(event.start, event.end, tuple(passages), opens_turn)


def _with_commas(text: str) -> str:
    """Write the commas for which Chinese and Japanese subtitles have a space or a new line."""
    if _LETTER_SPACED.fullmatch(text):
        return text
    if not re.search("[，。、]", text):
        text = re.sub(rf"(?<={_HAN})\n(?={_HAN})", " ", text)
    comma = "、" if re.search("[\u3041-\u3096]", text) else "，"
    return _PAUSE_SPACE.sub(lambda match: (match[1] or match[2]) + comma, text)


def _with_whole_sentences(cues: list[Cue]) -> Iterator[Cue]:
    """Join a sentence that runs on in the next cue, or let it trail off if that cue must wait."""
    # Many files have no full stops at all, and there a missing one shows nothing.
    has_stops = any(re.search(r"[^.][.。]\W?$", cue.passages[-1].text) for cue in cues)
    num_closed = sum(ends_sentence(cue.passages[-1].text) for cue in cues)
    is_punctuated = has_stops and 5 * num_closed >= 2 * len(cues)
    cue = cues[0]
    for following in cues[1:]:
        *earlier, last = cue.passages
        first, *later = following.passages
        has_comma = last.text[-1] in ",，、"
        has_sign = has_comma or first.text[0].islower()
        is_near = cue.start < following.start and following.start - cue.end <= _ADJOINING_SECONDS
        is_open = any(map(str.isalpha, last.text)) and not ends_sentence(last.text)
        is_same_turn = last.voice == first.voice and not following.opens_turn
        if is_open and is_same_turn and (has_sign or (is_punctuated and is_near)):
            if has_stops and is_near and following.end - cue.start <= _MAX_JOINED_SECONDS:
                whole = replace(last, text=signs.tidy(f"{last.text}\n{first.text}"))
                cue = replace(cue, end=following.end, passages=(*earlier, whole, *later))
                continue
            unfinished = replace(last, text=last.text.rstrip(",，、") + "…")
            cue = replace(cue, passages=(*earlier, unfinished))
        yield cue
        cue = following
    yield cue


def _finished(cue: Cue, main_language: str | None) -> Cue:
    passages = (
        replace(
            passage,
            text=signs.with_literal_brackets(passage.text),
            language=languages.language_for(passage.text, main_language),
        )
        for passage in cue.passages
    )
    return replace(cue, passages=tuple(passages))
