"""Narrate a book, or dub a subtitle file. Run it again to resume, or after an edit."""

import argparse
import os
import re
import sys
from pathlib import Path

from cosyvoice_vllm.cli import access_flags, batch_run, common, request_flags
from cosyvoice_vllm.core.extras import needs_server

_SUBTITLE_FORMATS = ("srt", "vtt", "ass")
_INPUT_FORMATS = {
    **{"epub": "epub", "md": "markdown", "markdown": "markdown", "txt": "text", "text": "text"},
    **{"html": "html", "htm": "html", "xhtml": "html"},
    **{"docx": "docx", "csv": "csv", "tsv": "csv"},
    **{"srt": "srt", "vtt": "vtt", "ass": "ass", "ssa": "ass"},
}
_FORMAT_NAMES = "EPUB, DOCX, Markdown, HTML, text, CSV, SRT, WebVTT or ASS"
_AUDIO_FORMATS = ("m4b", "m4a", "mp3", "opus", "ogg", "flac", "wav")
_VIDEO_FORMATS = ("mp4", "mov", "mkv", "webm")
_PAUSES = {"sentence": 0.45, "paragraph": 0.9, "scene": 1.8, "chapter": 2.5, "turn": 0.5}
_DEFAULTS = {f"{name}_pause": seconds for name, seconds in _PAUSES.items()}
_DEFAULTS |= {"max_speed": 1.4, "original_volume": 0.2}
_MAX_PAUSE_SECONDS = 60
_BOOK_FLAGS = (
    *("subtitles", "dialogue_voice", "chapters", "keep_matter", "title", "author", "cover"),
    *(f"{name}_pause" for name in _PAUSES),
)


def main() -> None:
    args = _parse_arguments()
    with batch_run.command("cosyvoice-narrate"):
        with needs_server("[text]"):
            from cosyvoice_vllm.cli import narrate_run
        if args.input_format in _SUBTITLE_FORMATS:
            narrate_run.dub(args)
        else:
            narrate_run.narrate(args)
    sys.exit(0)


def _parse_arguments() -> argparse.Namespace:
    parser = common.new_parser("cosyvoice-narrate", __doc__)
    _add_file_flags(parser)
    _add_book_flags(parser)
    _add_dub_flags(parser)
    voice = parser.add_argument_group("voices")
    voice.add_argument(
        "--speaker",
        type=_label_and_voice,
        action="append",
        metavar="LABEL=VOICE",
        help="the voice for a script's turns, or cues, with this label. May be repeated",
    )
    seed_help = "each paragraph's seed follows from this and its text"
    request_flags.add_flags(voice, seed_help, has_sound_flags=False)
    batch_run.add_run_flags(parser)
    access_flags.add_client_flags(parser)
    common.add_engine_flags(parser)
    args = parser.parse_args()
    _settle(args)
    batch_run.check_flags(parser, args, _problems(args))
    for name, value in _DEFAULTS.items():  # only now, since the checks ask which flags were given
        if getattr(args, name) is None:
            setattr(args, name, value)
    return args


def _add_file_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="INPUT", help=_FORMAT_NAMES)
    add(
        "--input-format",
        choices=list(dict.fromkeys(_INPUT_FORMATS.values())),
        help="(default: from the file's ending)",
    )
    add(
        "-o",
        "--output",
        metavar="FILE",
        help=f"its ending picks the format: {', '.join(_AUDIO_FORMATS)}. FOLDER/ gets a file for "
        "each chapter",
    )
    add("--format", choices=_AUDIO_FORMATS, help="of the files in FOLDER/ (default: mp3)")
    add("--sample-rate", type=int, metavar="HZ", help="(default: the model's)")
    add("--bit-rate", type=_bit_rate, metavar="KBITS", help="32 to 256 (default: by the format)")
    add("--loudness", type=float, default=-18, metavar="LUFS", help="-40 to -14 (default: -18)")
    add(
        "--work-dir",
        type=Path,
        metavar="W",
        help="keeps the speech for reruns (default: the output's name, ending in .parts)",
    )
    add("--left-out", type=Path, metavar="FILE", help="list all that is not spoken, and why")
    add("--dry-run", action="store_true", help="print what would be said; needs no model")


def _add_book_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("books and scripts").add_argument
    add("--subtitles", type=Path, metavar="FILE", help="SRT or WebVTT, by the ending")
    add("--dialogue-voice", metavar="V", help="reads quoted speech")
    for name, seconds in _PAUSES.items():
        add(f"--{name}-pause", type=float, metavar="S", help=f"(default: {seconds})")
    add("--chapters", type=_ranges, metavar="LIST", help="only these, such as 1,4-6")
    add("--keep-matter", action="store_const", const=True, help="read front and back matter too")
    add("--title", metavar="T", help="(default: the book's own)")
    add("--author", metavar="A")
    add("--cover", type=Path, metavar="PICTURE", help="JPEG or PNG")


def _add_dub_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("subtitle files").add_argument
    add(
        "--max-speed",
        type=float,
        metavar="F",
        help="how much a cue may be sped up to fit, 1 to 2 (default: 1.4)",
    )
    add("--video", type=Path, metavar="FILM", help="make -o a copy of this film, with the dub")
    add(
        "--original-volume",
        type=float,
        metavar="F",
        help="a factor on the film's own sound, from 0 to 1 (default: 0.2)",
    )


def _settle(args: argparse.Namespace) -> None:
    """Add `is_folder` and `ending`, and settle the input's format and the folder to work in."""
    args.input_format = args.input_format or _INPUT_FORMATS.get(args.input.suffix[1:].lower())
    name = args.output
    args.output = Path(name) if name else None
    args.is_folder = bool(name) and (name.endswith(("/", os.sep)) or args.output.is_dir())
    if args.output:
        args.ending = (args.format or "mp3") if args.is_folder else args.output.suffix[1:].lower()
        whole = args.output.resolve()
        beside = whole / ".parts" if args.is_folder else whole.with_suffix(".parts")
        args.work_dir = args.work_dir or beside


def _problems(args: argparse.Namespace) -> dict[str, object]:
    is_dub = args.input_format in _SUBTITLE_FORMATS
    given = [name for name in _BOOK_FLAGS if getattr(args, name) is not None]
    pauses = [getattr(args, f"{name}_pause") or 0 for name in _PAUSES]
    return {
        "a PDF is not read: convert it first, with Poppler's pdftotext or Calibre's "
        "ebook-convert": not args.input_format and args.input.suffix.lower() == ".pdf",
        f"{args.input.name} is not named as {_FORMAT_NAMES} are: "
        "convert it, or give --input-format": not args.input_format,
        "give the file to write with -o": not (args.output or args.dry_run),
        f"-o must end in one of {', '.join(_AUDIO_FORMATS)}, or in / for a file for each chapter": (
            args.output and not args.video and args.ending not in _AUDIO_FORMATS
        ),
        f"with --video, -o must end in one of {', '.join(_VIDEO_FORMATS)}": (
            args.output and args.video and args.ending not in _VIDEO_FORMATS
        ),
        "--bit-rate is not for FLAC or WAV, which are lossless": (
            args.bit_rate and args.output and args.ending in ("flac", "wav")
        ),
        "--format is for -o FOLDER/; a file's ending picks its format": (
            args.format and args.output and args.format != args.ending
        ),
        "a dub is one file, so -o cannot be a folder": is_dub and args.is_folder,
        **{f"--{name.replace('_', '-')} is for books, not for subtitles": is_dub for name in given},
        "--max-speed is for subtitles": not is_dub and args.max_speed is not None,
        "--video is for subtitles": not is_dub and args.video,
        "--original-volume needs --video, and must be from 0 to 1": (
            args.original_volume is not None and not (args.video and 0 <= args.original_volume <= 1)
        ),
        "the file for --subtitles must end in .srt or .vtt": (
            args.subtitles and args.subtitles.suffix.lower() not in (".srt", ".vtt")
        ),
        "--prune would delete the other chapters' speech, so it cannot go with --chapters": (
            args.prune and args.chapters
        ),
        "--loudness must be from -40 to -14": not -40 <= args.loudness <= -14,
        "--max-speed must be from 1 to 2": not (args.max_speed is None or 1 <= args.max_speed <= 2),
        f"a pause must be from 0 to {_MAX_PAUSE_SECONDS} s": not all(
            0 <= seconds <= _MAX_PAUSE_SECONDS for seconds in pauses
        ),
    }


def _bit_rate(argument: str) -> int:
    """Return a bit rate in bit/s. Shops write `192 kbps`, and FFmpeg's users `192k` or `192000`."""
    match = re.fullmatch(r"(\d{2,3})(?:000|\s*k(?:bps|b/s|bit/s)?)?", argument.strip().lower())
    if not match or not 32 <= int(match[1]) <= 256:
        raise argparse.ArgumentTypeError(f"{argument!r} is not from 32 to 256 kbit/s")
    return 1000 * int(match[1])


def _ranges(argument: str) -> list[range]:
    ranges = []
    for part in argument.replace(" ", "").split(","):
        match = re.fullmatch(r"(\d{1,6})(?:[-–](\d{1,6}))?", part)
        if not match or not 0 < int(match[1]) <= int(match[2] or match[1]):
            raise argparse.ArgumentTypeError(f"{argument!r} is not a list such as 1,4-6")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return ranges


def _label_and_voice(argument: str) -> tuple[str, str]:
    label, _, voice = map(str.strip, argument.partition("="))
    if not (label and voice):
        raise argparse.ArgumentTypeError(f"{argument!r} is not LABEL=VOICE")
    return label, voice


if __name__ == "__main__":
    main()
