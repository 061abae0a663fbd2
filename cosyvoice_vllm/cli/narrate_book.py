"""cosyvoice-narrate, for a book."""

import argparse
import logging
import sys
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from cosyvoice_vllm.batch.outputs import Outputs
from cosyvoice_vllm.batch.protection import refuse_unknown
from cosyvoice_vllm.cli import common, narrate_run
from cosyvoice_vllm.cli.narrate_flags import PAUSES
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.narration import audiobook, preview
from cosyvoice_vllm.narration.audio_files import Labels, is_picture
from cosyvoice_vllm.narration.books.parts import MAX_COVER_BYTES, Book
from cosyvoice_vllm.narration.books.reading import read_book
from cosyvoice_vllm.narration.chapter_files import ChapterFolder
from cosyvoice_vllm.narration.languages import main_language
from cosyvoice_vllm.narration.script import Pauses, Script
from cosyvoice_vllm.narration.sounds import Recordings
from cosyvoice_vllm.text.language import parse_language

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _File:
    scripts: list[Script]
    labels: Labels
    path: Path
    subtitles: Path | None


def narrate(args: argparse.Namespace) -> bool:
    """Returns whether every paragraph was spoken."""
    book = _read(args)
    scripts = _scripts(args, book)
    # Words are always timed, so that subtitles can be added later without speaking again.
    recipe = narrate_run.recipe_of(args, word_times=True, **_language_of(book))
    files = _files(args, book, scripts) if args.output else []
    targets = [path for file in files for path in (file.path, file.subtitles) if path]
    narrate_run.check_output(args, audiobook.labels_of(book, args.bit_rate), targets)
    folder = _chapter_folder(args, book, targets) if args.is_folder else None
    narrate_run.report_left_out(args, recipe, book.record, chain(*scripts))
    if book.matter:
        print("--keep-matter reads front and back matter.", file=sys.stderr)
    if args.dry_run:
        split = narrate_run.splitter(args, recipe)
        common.print_lines(preview.book_lines(book, scripts, split, args.speed or 1))
        return True
    paths = [file.path for file in files]
    with narrate_run.recorded(args, recipe, chain(*scripts), "paragraph", paths) as recordings:
        if recordings is None:
            return False
        files[0].path.parent.mkdir(parents=True, exist_ok=True)
        if folder:
            folder.record_recognised()
        for file in files:
            _write(args, file, recordings)
        if folder:
            chapters = enumerate(book.chapters, 1)
            stems = {audiobook.file_name(n, own.title, len(book.chapters)) for n, own in chapters}
            for path in folder.remove_stale(targets, stems):
                print(f"Removed the outdated {args.output / path.name}")
    return True


def _chapter_folder(args: argparse.Namespace, book: Book, targets: list[Path]) -> ChapterFolder:
    """The user named only the folder, so no file of theirs in it may be replaced."""
    folder = ChapterFolder(args.output, Outputs(args.work_dir), args.input.name, book.title)
    if not args.overwrite:
        refuse_unknown(folder.unknown(targets))
    return folder


def _write(args: argparse.Namespace, file: _File, recordings: Recordings) -> None:
    outputs = Outputs(args.work_dir)
    chapter = file.scripts[0].number if args.is_folder else None
    source = args.input.name
    with (
        outputs.writing(file.path, source, chapter) as places,
        outputs.writing(file.subtitles, source, chapter) if file.subtitles else nullcontext(),
    ):
        seconds, found = audiobook.write_book(
            file.scripts, recordings, file.labels, file.path, file.subtitles
        )
        places += found
    print(f"Wrote {preview.clock(seconds)} to {file.path}")


def _read(args: argparse.Namespace) -> Book:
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
    given = {name: v for name in PAUSES if (v := getattr(args, f"{name}_pause")) is not None}
    pauses = Pauses(**PAUSES | given)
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
    """English and Chinese are left to detection: it finds them, and tools write them by default."""
    with suppress(InvalidRequestError):
        if (language := parse_language(book.language)) and language not in ("en", "zh"):
            return {"language": language}
    return {}


def _files(args: argparse.Namespace, book: Book, scripts: list[Script]) -> list[_File]:
    if not args.is_folder:
        labels = audiobook.labels_of(book, args.bit_rate)
        return [_File(scripts, labels, args.output, args.subtitles)]
    files = []
    for script in scripts:
        stem = audiobook.file_name(script.number, script.title, len(book.chapters))
        path = args.output / f"{stem}.{args.ending}"
        subtitles = args.subtitles and path.with_suffix(args.subtitles.suffix)
        labels = audiobook.labels_of(book, args.bit_rate, script)
        files.append(_File([script], labels, path, subtitles))
    return files
