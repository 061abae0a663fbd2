"""What a dry run prints: the text as the model will be given it, and the expected length."""

from collections.abc import Callable, Iterator, Sequence

from cosyvoice_vllm.batch.subtitle_files import timestamp
from cosyvoice_vllm.batch.suspects import expected_seconds
from cosyvoice_vllm.narration.books.parts import Book
from cosyvoice_vllm.narration.cues import Subtitles
from cosyvoice_vllm.narration.dubbing import with_room
from cosyvoice_vllm.narration.passages import Passage
from cosyvoice_vllm.narration.script import Script

Split = Callable[[Passage], list[str]]  # a passage into its segments, as the model reads them


def book_lines(book: Book, scripts: Sequence[Script], split: Split, speed: float) -> Iterator[str]:
    """Yield a line for each segment, an empty one between paragraphs, and a list of chapters."""
    lengths = []
    for script in scripts:
        yield f"== {script.number}. {script.title}"
        seconds = 0.0
        place = ""
        for passage in script:
            if passage.place != place:
                is_scene = place and passage.pause == script.pauses.scene != script.pauses.paragraph
                yield "\n* * *\n" if is_scene else ""
            place = passage.place
            segments = split(passage)
            yield from (_with_voice(passage, segment) for segment in segments)
            seconds += passage.pause + script.pauses.sentence * len(segments[1:])
            seconds += sum(map(expected_seconds, segments)) / speed
        yield ""
        lengths.append(seconds)
    yield f"Title: {book.title}"
    yield f"Author: {book.author or 'none'}"
    yield f"Cover: {'yes' if book.cover else 'none'}"
    if book.matter:
        yield f"Left out: {'; '.join(book.matter)}"
    yield from book.speakers
    for script, seconds in zip(scripts, lengths, strict=True):
        yield f"{script.number:4}  {clock(seconds)}  {script.title}"
    yield f"Expected length: {clock(sum(lengths))}"


def dub_lines(subtitles: Subtitles, split: Split, speed: float, max_speed: float) -> Iterator[str]:
    """Yield a line for each cue, with its time, and then the speakers and the length."""
    end = 0.0
    for cue, room in with_room(subtitles.cues):
        segments = [(passage, text) for passage in cue.passages for text in split(passage)]
        seconds = sum(expected_seconds(text) for _, text in segments) / speed
        said = " ".join(_with_voice(*segment) for segment in segments)
        note = "\t(may not fit)" if seconds / max_speed > room else ""
        yield f"{timestamp(cue.start)}\t{said}{note}"
        end = max(end, cue.end, cue.start + min(seconds, room))
    yield from subtitles.cast.listing()
    yield f"Expected length: {clock(end)}"


def clock(seconds: float) -> str:
    return timestamp(round(seconds)).partition(".")[0]


def _with_voice(passage: Passage, segment: str) -> str:
    return f"{{{passage.voice}}} {segment}" if passage.voice else segment
