"""Finds the segments that --retake names: by a time, by some of their words, or by a row's id."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from cosyvoice_vllm.batch.manifest import Manifest
from cosyvoice_vllm.batch.outputs import Outputs, Place
from cosyvoice_vllm.batch.rows import Row, Rows
from cosyvoice_vllm.batch.takes import Span
from cosyvoice_vllm.core.errors import InvalidRequestError

_TIME = re.compile(r"(?:(\d{1,6})@)?(?:(\d{1,4}):)?(\d{1,6}):([0-5]\d(?:[.,]\d{1,6})?)")
_SEGMENT = re.compile(r"(.+)#(\d{1,6})")
_TAG = r"</?[a-z][^<>]{0,400}>"
# A word, or one character of a script that has no spaces. Tags are skipped.
_WORD = re.compile(rf"{_TAG}|([\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+)")
_SHOWN_PLACES = 5
_END_SECONDS = 5  # of silence at a file's end, in which a time still means the last segment


def find_retake(
    request: str, rows: Rows, manifest: Manifest, files: Sequence[Path]
) -> tuple[Row, Span]:
    """Return the row and the span of its text. A time refers to the run's finished `files`."""
    request = unicodedata.normalize("NFC", request.strip())
    try:
        if time := _TIME.fullmatch(unicodedata.normalize("NFKC", request)):
            place = _place_at(time, Outputs(manifest.folder), files)
            row = rows.find(place.row_id)
            if row and row.text[place.text_start : place.text_end] == place.text:
                return row, (place.text_start, place.text_end)
            return _by_words(place.text, rows)  # the text around it was edited
        return _by_id(request, rows, manifest) or _by_words(request, rows)
    except InvalidRequestError as error:
        raise InvalidRequestError(f"--retake {request[:60]!r}: {error}") from None


def _place_at(time: re.Match[str], outputs: Outputs, files: Sequence[Path]) -> Place:
    """Return the segment at a time. In a pause it is the one before, which was just heard."""
    chapter, hours, minutes, seconds = time.groups()
    if not files:
        raise InvalidRequestError("A time needs --join. Give some of the words, or the row's id.")
    if len(files) > 1 and not chapter:
        raise InvalidRequestError(f"Put the chapter's number before the time, as in 3@{time[0]}.")
    recorded = filter(None, map(outputs.get, files))
    output = next((own for own in recorded if not chapter or own.chapter == int(chapter)), None)
    if output is None or not output.places:
        raise InvalidRequestError(
            "The times in that file are not known. Run once without --retake, or give some words."
        )
    at = int(hours or 0) * 3600 + int(minutes) * 60 + float(seconds.replace(",", "."))
    if at > output.places[-1].end + _END_SECONDS:
        raise InvalidRequestError(f"The speech in {output.path.name} ends before that.")
    earlier = [place for place in output.places if place.start <= at + 0.001]
    return max(earlier) if earlier else output.places[0]


def _by_id(request: str, rows: Rows, manifest: Manifest) -> tuple[Row, Span] | None:
    if row := rows.find(request):
        return row, (0, len(row.text))
    named = _SEGMENT.fullmatch(request)
    if not (named and (row := rows.find(named[1]))):
        return None
    entry = manifest.result(row.id)
    segments = entry["segments"] if entry and entry["text"] == row.text else []
    if not 1 <= int(named[2]) <= len(segments):
        raise InvalidRequestError(f"The row has {len(segments)} finished segments.")
    segment = segments[int(named[2]) - 1]
    return row, (segment["text_start"], segment["text_end"])


def _by_words(request: str, rows: Rows) -> tuple[Row, Span]:
    found = list(islice(_occurrences(request, rows), _SHOWN_PLACES))
    if not found:
        raise InvalidRequestError("The text does not hold these words, and they are not a time.")
    if len(found) > 1:
        places = "; ".join(row.place for row, _ in found)
        raise InvalidRequestError(f"The words occur several times: {places}. Give more, or a time.")
    return found[0]


def _occurrences(request: str, rows: Iterable[Row]) -> Iterator[tuple[Row, Span]]:
    """Yield each place where the words occur. Case, punctuation and tags do not count."""
    wanted = [word for word, _ in _words(request)]
    for row in rows if wanted else ():
        words = _words(row.text)
        for index, (first, (start, _)) in enumerate(words):
            stretch = words[index : index + len(wanted)] if first == wanted[0] else []
            if [word for word, _ in stretch] == wanted:
                yield row, (start, stretch[-1][1][1])


def _words(text: str) -> list[tuple[str, Span]]:
    return [(word[1].casefold(), word.span()) for word in _WORD.finditer(text) if word[1]]
