"""Speak a text into an audio file, through a server or with a model in this process."""

import argparse
import codecs
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

from cosyvoice_vllm.api.calls import BlockingCalls, SpeechStream, make_options
from cosyvoice_vllm.cli import access_flags, common, request_flags
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.client.messages import DEFAULT_ADDRESS
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.events import AudioChunk, Finished, FinishReason, Word, WordTimes
from cosyvoice_vllm.core.extras import needs_server
from cosyvoice_vllm.core.files import write_atomically
from cosyvoice_vllm.core.options import Interleaving
from cosyvoice_vllm.proto.records import MAX_MESSAGE_BYTES

_BY_SUFFIX = {
    **{f".{encoding}": encoding for encoding in Encoding},
    **{".ogg": Encoding.OPUS, ".pcm": Encoding.PCM_S16, ".ulaw": Encoding.MULAW, "": Encoding.WAV},
}
_TEXT_OPTIONS = {"language", "normalize", "pronunciations", "voice_tags"}


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    if (args.text is None) == (args.convert is None):
        parser.error("give either TEXT or --convert")
    if args.dry_run and args.convert:
        parser.error("--dry-run needs TEXT")
    if not args.dry_run and args.output is None:
        parser.error("give the file to write with -o")
    if args.word_times and (args.convert or args.word_times == args.output):
        parser.error("--word-times needs TEXT, and a file other than -o's")
    with common.command(parser.prog):
        if args.dry_run:
            _print_segments(args)
        else:
            _say(args)


def _parser() -> argparse.ArgumentParser:
    parser = common.new_parser("cosyvoice-say", __doc__)
    add = parser.add_argument
    add("text", nargs="?", metavar="TEXT", help="- reads standard input")
    add("-o", "--output", metavar="FILE", help="its ending picks the format; - streams to stdout")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--server", default=DEFAULT_ADDRESS, metavar="HOST:PORT", help="(default: %(default)s)")
    where("--model-dir", metavar="D", help="load this folder or Hugging Face id instead")
    add("--stream-text", action="store_true", help="send word by word, and interleave")
    add("--dry-run", action="store_true", help="print the segments, one a line; needs no model")
    add("--word-times", metavar="FILE", help="write each word's time as JSON; - is stdout")

    add("--convert", type=Path, metavar="RECORDING", help="say what this says, instead of TEXT")
    add("--voice-dir", type=Path, metavar="V", help="stored voices, with --model-dir")

    request = parser.add_argument_group("request")
    request_flags.add_flags(request, seed_help="makes the speech repeatable")
    add = request.add_argument
    add(
        "--no-voice-tags",
        dest="voice_tags",
        action="store_false",
        help="ignore <voice> tags, as for text that you do not trust",
    )
    add("--encoding", choices=[*map(str, Encoding)], help="(default: from the file's ending)")
    add("--sample-rate", type=int, metavar="HZ")
    add(
        "--flush-after",
        type=float,
        metavar="SECONDS",
        help="with --stream-text, speak a clause after which the text stops for so long",
    )
    access_flags.add_client_flags(parser)
    common.add_engine_flags(parser)
    return parser


def _print_segments(args: argparse.Namespace) -> None:
    with needs_server("[text]"):
        from cosyvoice_vllm.text import OmissionWarnings, split_text
    given = request_flags.given_options(args, "voice_tags")
    options = {name: given[name] for name in given.keys() & _TEXT_OPTIONS}
    options |= request_flags.model_text_options(args.model_dir)
    omissions = OmissionWarnings()
    segments = split_text("".join(_read_text(args)), **options, on_omission=omissions.add)
    common.print_lines(f"({s.voice}) {s.text}" if s.voice else s.text for s in segments)
    for warning in omissions.messages():
        print(f"warning: {warning}", file=sys.stderr)


def _say(args: argparse.Namespace) -> None:
    options = _options(args)
    make_options(options)  # so that a mistake is reported before the model loads
    limit = MAX_MESSAGE_BYTES if args.model_dir is None else None
    recording = args.convert and common.read_file(args.convert, limit)
    path = _target(args.output)
    words_path = _target(args.word_times or "-")
    with _connect(args) as speaker:
        if args.convert:
            stream = speaker.stream_convert(recording, **options)
        elif args.stream_text:
            stream = speaker.stream(_words(_read_text(args)), **options)
        else:
            stream = speaker.stream("".join(_read_text(args)), **options)
        finished, words = _write(stream, path)
    if args.word_times:
        _write_words(words, finished.sample_rate, words_path)
    for warning in finished.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if finished.reason != FinishReason.STOP:
        print(f"warning: a segment was cut short ({finished.reason})", file=sys.stderr)
    seconds = finished.num_samples / finished.sample_rate
    print(f"Wrote {seconds:.1f} s to {path or 'stdout'} (seed {finished.seed})", file=sys.stderr)


def _target(name: str) -> Path | None:
    """Return the path to write, or None for standard output."""
    if name == "-":
        return None
    if (path := Path(name)).is_dir() or not path.absolute().parent.is_dir():
        raise InvalidRequestError(f"{path} cannot be written: it is a folder, or in a missing one.")
    return path


def _connect(args: argparse.Namespace) -> BlockingCalls:
    if args.model_dir is None:
        return Client(args.server, **access_flags.client_arguments(args))
    from cosyvoice_vllm import Synthesizer

    return Synthesizer(**vars(common.engine_settings(args, voice_dir=args.voice_dir)))


def _options(args: argparse.Namespace) -> dict[str, Any]:
    suffix = Path(args.output).suffix.lower()
    if args.encoding is None and suffix not in _BY_SUFFIX:
        raise InvalidRequestError(
            f"The ending {suffix} names no format: choose one with --encoding."
        )
    clip = args.reference_audio
    return {
        **request_flags.given_options(args, "flush_after", "voice_tags"),
        "word_times": bool(args.word_times),
        "reference_audio": clip and common.read_file(clip, MAX_MESSAGE_BYTES),
        "interleaving": Interleaving.INTERLEAVE if args.stream_text else Interleaving.AUTO,
        "streaming": args.stream_text or args.output == "-",
        "encoding": args.encoding or _BY_SUFFIX[suffix],
        "sample_rate": args.sample_rate,
    }


def _read_text(args: argparse.Namespace) -> Iterator[str]:
    """Yield the text to speak. Standard input is passed on as it arrives."""
    if args.text != "-":
        # Python escapes the bytes of an argument that the locale does not explain.
        is_raw = re.search("[\udc80-\udcff]", args.text)
        yield from _decoded([os.fsencode(args.text)], "TEXT", args) if is_raw else [args.text]
        return
    # Unbuffered: a thread that waits in sys.stdin would hold its lock when the program ends.
    blocks = iter(lambda: os.read(sys.stdin.fileno(), 65536), b"")
    yield from _decoded(blocks, "Standard input", args)


def _decoded(blocks: Iterable[bytes], name: str, args: argparse.Namespace) -> Iterator[str]:
    rest = iter(blocks)
    start = next(rest, b"")
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = args.input_encoding or ("utf-16" if is_utf16 else "utf-8-sig")
    try:
        yield from codecs.iterdecode(chain([start], rest), encoding)
    except (UnicodeError, LookupError) as error:
        expected = args.input_encoding or "UTF-8 or UTF-16"
        raise InvalidRequestError(
            f"{name} is not {expected}: {error}. Name its encoding with --input-encoding."
        ) from error


def _words(pieces: Iterable[str]) -> Iterator[str]:
    for piece in pieces:
        yield from re.findall(r"\S+\s*|\s+", piece)


def _write(stream: SpeechStream, path: Path | None) -> tuple[Finished, Sequence[Word]]:
    if path is not None:
        speech = stream.collect()
        speech.save(path)
        return speech.finished, speech.words
    words: list[Word] = []
    with stream:
        for event in stream:
            if isinstance(event, AudioChunk):
                sys.stdout.buffer.write(event.data)
                sys.stdout.buffer.flush()
            elif isinstance(event, WordTimes):
                words += event.words
    assert isinstance(event, Finished)
    return event, words


def _write_words(words: Sequence[Word], sample_rate: int, path: Path | None) -> None:
    content = {"version": 1, "sample_rate": sample_rate, "words": [*map(asdict, words)]}
    data = json.dumps(content, indent=1).encode() + b"\n"
    if path is None:
        sys.stdout.buffer.write(data)
    else:
        write_atomically(path.resolve(), data)


if __name__ == "__main__":
    main()
