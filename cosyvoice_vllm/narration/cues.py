"""Turns a subtitle file into what each speaker says, and when."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from pathlib import Path

from cosyvoice_vllm.batch.wrapping import ends_sentence
from cosyvoice_vllm.core.errors import InvalidRequestError, NothingToSpeakError
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.parts import read_text
from cosyvoice_vllm.narration.cue_files import Cue, read_cues
from cosyvoice_vllm.narration.passages import Passage, language_for, main_language
from cosyvoice_vllm.narration.record import Record
from cosyvoice_vllm.narration.speakers import Cast, without_directions
from cosyvoice_vllm.text.language import detect_language, parse_language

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
class Subtitles:
    """What is spoken of a subtitle file, by whom, and what is not."""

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
    cues = read_cues(read_text(path, encoding), kind, path, record)
    cues = list(_without_layers(cues, record))
    _drop_rolled_lines(cues, record)
    _keep_one_language(cues, parse_language(language), path, record)
    lines = [_DASH.sub("", line.text) for cue in cues for line in cue.lines]
    cast = Cast(voices, lines, len(cues))
    for cue in cues:
        _split_into_turns(cue, cast, record)
    cues = _with_whole_sentences([cue for cue in cues if cue.passages])
    if not cues:
        raise NothingToSpeakError(f"{path} holds no {kind.upper()} cue with something to speak.")
    cast.warn_of_unused()
    main = None if language else main_language(lines)
    for passage in chain.from_iterable(cue.passages for cue in cues):
        passage.language = language_for(passage.text, main)
        passage.text = signs.with_literal_brackets(passage.text)
    return Subtitles(cues, cast, record)


def _without_layers(cues: list[Cue], record: Record) -> Iterator[Cue]:
    """Drop empty cues, and the copies of a cue that ASS has for each layer of an effect."""
    seen = set()
    for cue in cues:
        key = (cue.start, cue.name, *cue.text.split())
        if key in seen:
            record.add(cue.place, "repeated line", cue.text)
        elif cue.lines:
            yield cue
        seen.add(key)


def _drop_rolled_lines(cues: list[Cue], record: Record) -> None:
    """In captions that scroll or grow, as YouTube's do, keep each word where it first shows."""
    repeats = [(cue, _repeated_start(before, cue)) for before, cue in pairwise(cues)]
    evidence = 0  # people repeat themselves too, but not as a line above new words
    for cue, repeat in repeats:
        if repeat and (repeat != cue.text or cue.end - cue.start < 0.1):
            evidence += 2 if repeat.startswith(cue.lines[0].text) else 1
    if evidence < 2 or 3 * sum(bool(repeat) for _, repeat in repeats) < len(repeats):
        return
    growing = cues[0]
    for cue, repeat in repeats:
        if repeat:
            record.add(cue.place, "repeated line", repeat)
            if grown := cue.text[len(repeat) :].partition("\n")[0]:
                last = growing.lines.pop()
                growing.lines.append(last._replace(text=last.text + grown))
                growing.end = cue.end
            del cue.lines[: repeat.count("\n") + 1]
        if cue.lines:
            growing = cue


def _repeated_start(before: Cue, cue: Cue) -> str:
    """Return the start of this cue that repeats the last lines of the cue before it."""
    if cue.start - before.end > _ADJOINING_SECONDS:
        return ""
    text = cue.text.replace("\n", " ")
    for count in range(min(len(before.lines), 4), 0, -1):
        ending = " ".join(line.text for line in before.lines[-count:])
        cuts_word = re.fullmatch("[A-Za-z]{2}", text[len(ending) - 1 : len(ending) + 1])
        if text.startswith(ending) and not cuts_word:
            return cue.text[: len(ending)]
    return ""


def _keep_one_language(cues: list[Cue], wanted: str | None, path: Path, record: Record) -> None:
    """In a bilingual file, drop the lines that translate those in the wanted language."""
    shown = (cue for cue in cues if cue.lines)
    screens = [list(own) for _, own in groupby(shown, lambda cue: cue.start)]
    pair = _two_languages(screens)
    if pair is None or (len(screens) < 2 and wanted is None):
        return
    chosen = "zh" if wanted == "yue" else wanted or pair[0]
    if chosen not in pair:
        raise InvalidRequestError(f"{path} is in {' and '.join(pair)}. Give one as --lang.")
    if wanted is None:
        _log.warning("%s is in %s and %s. The first is spoken; --lang chooses.", path, *pair)
    for screen in screens:
        owned = [(cue, line) for cue in screen for line in cue.lines]
        found = [  # where a line's words cannot tell, its half of the screen does
            detect_language(line.text, pair[2 * index >= len(owned)], extended=True)
            for index, (_, line) in enumerate(owned)
        ]
        for (cue, line), language in zip(owned, found, strict=True):
            if language != chosen and chosen in found:
                record.add(cue.place, "other language", line.text)
                cue.lines.remove(line)


def _two_languages(screens: list[list[Cue]]) -> tuple[str, str] | None:
    """Return the upper and the lower language, if at least half of the screens show that pair.

    A screen is all the cues that begin together.
    """
    pairs = Counter[tuple[str, str]]()
    for screen in screens:
        lines = [line.text for cue in screen for line in cue.lines]
        ends = lines[0], lines[-1]
        if len(lines) > 1 and all(re.search(r"[^\W\d]", line) for line in ends):
            upper, lower = (detect_language(line, "en", extended=True) for line in ends)
            if upper != lower:
                pairs[upper, lower] += 1
    return next((pair for pair, count in pairs.items() if 2 * count >= len(screens)), None)


def _split_into_turns(cue: Cue, cast: Cast, record: Record) -> None:
    """Give a cue a passage for each turn. A label or a dash at a line's start begins one."""
    usual = cue.name
    if cast.is_named(cue.style) and not cast.is_named(cue.name):
        usual = cue.style
    turns: list[tuple[str, list[str]]] = [("", [])]
    for line in cue.lines:
        text, has_dash = _DASH.subn("", line.text)
        label = line.speaker
        if not label:
            label, text = cast.split(text, cue.place, record)
        if label or has_dash:
            turns.append((label, []))
        turns[-1][1].append(text)
    for label, lines in turns:
        text = without_directions("\n".join(lines), cue.place, record, is_script=False)
        text = signs.tidy(_with_commas(re.sub("[♪♫♬]", " ", text).strip()))
        if signs.has_words(text):
            voice = cast.take_turn(label) or cast.take_turn(usual)
            cue.passages.append(Passage(text, cue.place.name, voice))
    cue.opens_turn = bool(cue.lines) and not (turns[0][1] or cue.lines[0].speaker)


def _with_commas(text: str) -> str:
    """Write the commas for which Chinese and Japanese subtitles have a space or a new line."""
    if _LETTER_SPACED.fullmatch(text):
        return text
    if not re.search("[，。、]", text):
        text = re.sub(rf"(?<={_HAN})\n(?={_HAN})", " ", text)
    comma = "、" if re.search("[\u3041-\u3096]", text) else "，"
    return _PAUSE_SPACE.sub(lambda match: (match[1] or match[2]) + comma, text)


def _with_whole_sentences(cues: list[Cue]) -> list[Cue]:
    """Join a sentence that runs on in the next cue, or let it trail off if that cue must wait."""
    # Many files have no full stops at all, and there a missing one shows nothing.
    has_stops = any(re.search(r"[^.][.。]\W?$", cue.passages[-1].text) for cue in cues)
    num_closed = sum(ends_sentence(cue.passages[-1].text) for cue in cues)
    is_punctuated = has_stops and 5 * num_closed >= 2 * len(cues)
    kept = cues[:1]
    for following in cues[1:]:
        cue = kept[-1]
        last = cue.passages[-1]
        first, *later = following.passages
        has_comma = last.text[-1] in ",，、"
        has_sign = has_comma or first.text[0].islower()
        is_near = cue.start < following.start and following.start - cue.end <= _ADJOINING_SECONDS
        is_open = any(map(str.isalpha, last.text)) and not ends_sentence(last.text)
        is_same_turn = last.voice == first.voice and not following.opens_turn
        if is_open and is_same_turn and (has_sign or (is_punctuated and is_near)):
            if has_stops and is_near and following.end - cue.start <= _MAX_JOINED_SECONDS:
                last.text = signs.tidy(f"{last.text}\n{first.text}")
                cue.passages += later
                cue.end = following.end
                continue
            last.text = last.text.rstrip(",，、") + "…"
        kept.append(following)
    return kept
