"""Runs cosyvoice-narrate: reads the input, has its passages spoken, and writes the files."""

import argparse
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from itertools import chain
from pathlib import Path
from typing import Any

from cosyvoice_vllm.batch.checks import MODEL_RATE, check_clip, text_options
from cosyvoice_vllm.batch.jobs import Recipe
from cosyvoice_vllm.batch.joining import rate_of
from cosyvoice_vllm.batch.manifest import NAME, open_manifest
from cosyvoice_vllm.batch.outputs import Outputs
from cosyvoice_vllm.batch.protection import check_targets, refuse_unknown
from cosyvoice_vllm.batch.rows import Rows
from cosyvoice_vllm.cli import batch_run, common, request_flags
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.files import open_atomically
from cosyvoice_vllm.narration import preview
from cosyvoice_vllm.narration.audio_files import AudioTarget, is_picture
from cosyvoice_vllm.narration.audiobook import BookFile
from cosyvoice_vllm.narration.books.parts import MAX_COVER_BYTES, Book
from cosyvoice_vllm.narration.books.reading import read_book
from cosyvoice_vllm.narration.chapter_files import ChapterFolder
from cosyvoice_vllm.narration.cues import read_subtitles
from cosyvoice_vllm.narration.dubbing import write_dub
from cosyvoice_vllm.narration.passages import SENTENCE_BREAK, Passage, main_language
from cosyvoice_vllm.narration.record import Place, Record
from cosyvoice_vllm.narration.script import Pauses, Script
from cosyvoice_vllm.narration.sounds import Recordings
from cosyvoice_vllm.narration.video import VideoTarget
from cosyvoice_vllm.text import left_out, split_text
from cosyvoice_vllm.text.language import parse_language

_log = logging.getLogger(__name__)
_SAMPLE = Passage("Hello.", "")
# The normaliser drops no word of a text that has only these, and it is slow on a whole book.
_PLAIN = re.compile(
    r"""[A-Za-z0-9À-ɏ\u3400-\u9fff ,.;:!?'"“”‘’()—–…，。！？；：、「」《》（）-]*"""
)


def narrate(args: argparse.Namespace) -> None:
    """Make an audiobook of a book or a script."""
    book = _read_book(args)
    scripts = _scripts(args, book)
    # Words are always timed, so that subtitles can be added later without speaking again.
    run = _Run(args, word_times=True, **_language_of(book))
    folder = ChapterFolder(args.output, Outputs(args.work_dir), book) if args.is_folder else None
    files = list(_files(args, book, scripts, folder))
    paths = [path for file in files for path in (file.path, file.subtitles) if path]
    run.check_output(files[0].target if files else None, paths)
    if folder and not args.overwrite:  # the user named only the folder, and no file in it
        refuse_unknown(folder.unknown(paths))
    run.report_left_out(book.record, chain(*scripts))
    if book.matter:
        print("--keep-matter reads front and back matter.", file=sys.stderr)
    if args.dry_run:
        common.print_lines(preview.book_lines(book, scripts, run.split, args.speed or 1))
        return
    with run.spoken(chain(*scripts), "paragraph", [file.path for file in files]) as recordings:
        files[0].path.parent.mkdir(parents=True, exist_ok=True)
        if folder:
            folder.record_recognised()
        for file in files:
            print(f"Wrote {preview.clock(file.write(recordings))} to {file.path}")
        for path in folder.remove_stale(paths) if folder else ():
            print(f"Removed the outdated {args.output / path.name}")


def dub(args: argparse.Namespace) -> None:
    """Make a dub of a subtitle file, as sound alone or over a film."""
    voices = dict(args.speaker or [])
    subtitles = read_subtitles(
        args.input, args.input_format, args.input_encoding, voices, args.language
    )
    cues = subtitles.cues
    passages = [passage for cue in cues for passage in cue.passages]
    run = _Run(args)
    target = args.output and AudioTarget(args.output, args.bit_rate)
    if args.output and args.video:
        volume = args.original_volume
        target = VideoTarget(args.output, args.bit_rate, film=args.video, volume=volume)
    run.check_output(target, [args.output])
    run.report_left_out(subtitles.record, passages)
    if args.dry_run:
        common.print_lines(preview.dub_lines(subtitles, run.split, args.speed or 1, args.max_speed))
        return
    with run.spoken(passages, "cue", [args.output]) as recordings:
        length, num_sped_up, overruns = write_dub(cues, recordings, args.max_speed, target)
    for cue, seconds in overruns:
        place = cue.passages[0].description
        print(f"{args.input}, {place}: It runs {seconds:.2f} s into the next cue.", file=sys.stderr)
    print(
        f"Wrote {preview.clock(length)} to {args.output}. Cues sped up: {num_sped_up}; "
        f"still too long: {len(overruns)}."
    )


class _Run:
    """The steps that a book and a dub share. It refuses bad options, and a bad clip, at once."""

    def __init__(self, args: argparse.Namespace, **defaults: Any) -> None:
        self._args = args
        options = defaults | request_flags.given_options(args, "sample_rate")
        self._recipe = Recipe(options, retries=args.retries, allows_silence=True)
        job = self._recipe.job(_SAMPLE.as_row())
        split_text("", **text_options(job))
        if clip := job.options.get("reference_audio"):
            check_clip(clip)
        # With these arguments, `split_text` reads a passage as the model will.
        self._reading = text_options(job) | request_flags.model_text_options(args.model_dir)

    def check_output(self, target: AudioTarget | None, paths: Sequence[Path]) -> None:
        """Refuse now what would fail once all has been spoken. A dry run may have no `target`."""
        args = self._args
        if target:
            target.check(args.sample_rate or MODEL_RATE)
        written = [path for path in (*paths, args.left_out) if path]
        in_use = batch_run.named_paths(args, but=written)
        in_use += [args.work_dir / NAME] if args.work_dir else []
        check_targets(written, in_use, args.output if args.is_folder else None)

    def report_left_out(self, record: Record, passages: Iterable[Passage]) -> None:
        """Add what the normaliser will drop to the record, sum it up, and write --left-out."""
        for number, passage in enumerate(passages):
            if _PLAIN.fullmatch(passage.text.replace(SENTENCE_BREAK, "")):
                continue
            for omission in left_out(passage.text, **self._reading):
                if omission.is_words:
                    text = passage.text[omission.start : omission.end].replace(SENTENCE_BREAK, "")
                    record.add(Place(sys.maxsize, number, passage.place), omission.rule, text)
        if path := self._args.left_out:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open_atomically(path) as file:
                file.writelines(f"{line}\n".encode(errors="replace") for line in record.lines())
        if record.entries:
            advice = "" if path else " (--left-out FILE lists it all)"
            print(f"Not spoken{advice}:", *record.summary(), sep="\n  ", file=sys.stderr)

    def split(self, passage: Passage) -> list[str]:
        """Return a passage's segments, as the model will be given them."""
        options = self._reading | ({"language": passage.language} if passage.language else {})
        return [" ".join(segment.text.split()) for segment in split_text(passage.text, **options)]

    @contextmanager
    def spoken(
        self, passages: Iterable[Passage], unit: str, files: Sequence[Path]
    ) -> Iterator[Recordings]:
        """Speak the passages that the work folder lacks. If any fails, exit with status 1."""
        args = self._args
        rows = Rows(args.input)
        for passage in passages:
            if rows.find(passage.id) is None:  # one that comes several times is spoken once
                rows.add(passage.as_row())
        voices = {row.options.get("voice") for row in rows}
        samples = [Passage(_SAMPLE.text, "", voice).as_row() for voice in voices]
        with open_manifest(args.work_dir) as manifest:
            if batch_run.run_rows(args, rows, self._recipe, manifest, files, unit, samples):
                print(
                    f"{args.output} was not written, since {unit}s are missing. All others are "
                    "kept for the next run.",
                    file=sys.stderr,
                )
                sys.exit(1)
            yield Recordings(manifest, args.input.name, rate_of(rows, manifest), args.loudness)
            batch_run.report_doubts(args, rows, manifest)


def _read_book(args: argparse.Namespace) -> Book:
    book = read_book(
        args.input,
        args.input_format,
        args.input_encoding,
        keeps_matter=bool(args.keep_matter),
        voices=dict(args.speaker or []),
    )
    book.title = args.title or book.title
    book.author = args.author or book.author
    if args.cover:
        book.cover = common.read_file(args.cover, MAX_COVER_BYTES)
        if not is_picture(book.cover):
            raise InvalidRequestError(f"{args.cover} is not a JPEG or PNG picture.")
    elif book.cover and not is_picture(book.cover):
        _log.warning("The book's cover is not JPEG or PNG, and is left out. Give one with --cover.")
        book.cover = b""
    return book


def _scripts(args: argparse.Namespace, book: Book) -> list[Script]:
    pauses = Pauses(*(getattr(args, f"{pause.name}_pause") for pause in fields(Pauses)))
    chosen = args.chapters or [range(1, len(book.chapters) + 1)]
    if (last := max(numbers[-1] for numbers in chosen)) > len(book.chapters):
        raise InvalidRequestError(f"There is no chapter {last}: the last is {len(book.chapters)}.")
    texts = [block.text for chapter in book.chapters for block in chapter.blocks]
    is_stated = args.language or _language_of(book)
    language = None if is_stated else main_language(texts)
    return [
        Script(number, chapter, pauses, args.dialogue_voice, language)
        for number, chapter in enumerate(book.chapters, 1)
        if any(number in numbers for numbers in chosen)
    ]


def _language_of(book: Book) -> dict[str, str]:
    """Return the book's declared language as a request's option.

    English and Chinese are left to detection: it finds them, and tools write them by default.
    """
    with suppress(InvalidRequestError):
        if (language := parse_language(book.language)) and language not in ("en", "zh"):
            return {"language": language}
    return {}


def _files(
    args: argparse.Namespace, book: Book, scripts: list[Script], folder: ChapterFolder | None
) -> Iterator[BookFile]:
    if folder:
        for script in scripts:
            path = args.output / f"{folder.stems[script.number - 1]}.{args.ending}"
            subtitles = args.subtitles and path.with_suffix(args.subtitles.suffix)
            yield BookFile(book, [script], path, subtitles, args.bit_rate, script.number)
    elif args.output:
        yield BookFile(book, scripts, args.output, args.subtitles, args.bit_rate)
