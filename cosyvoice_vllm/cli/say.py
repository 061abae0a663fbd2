"""Speak a text into an audio file, through a server or with a model in this process."""

import argparse
import codecs
import os
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from cosyvoice_vllm.api.calls import BlockingCalls, SpeechStream, make_options
from cosyvoice_vllm.cli import access_flags, common, request_flags
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.client.messages import DEFAULT_ADDRESS
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.events import AudioChunk, Finished, FinishReason
from cosyvoice_vllm.core.extras import needs_server
from cosyvoice_vllm.core.options import Interleaving

_BY_SUFFIX = {
    **{f".{encoding}": encoding for encoding in Encoding},
    **{".ogg": Encoding.OPUS, ".pcm": Encoding.PCM_S16, ".ulaw": Encoding.MULAW, "": Encoding.WAV},
}
_TEXT_OPTIONS = {"language", "normalize", "pronunciations"}


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    if (args.text is None) == (args.convert is None):
        parser.error("give either TEXT or --convert")
    if args.dry_run and args.convert:
        parser.error("--dry-run needs TEXT")
    if not args.dry_run and args.output is None:
        parser.error("give the file to write with -o")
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

    add("--convert", type=Path, metavar="RECORDING", help="say what this says, instead of TEXT")
    add("--voice-dir", type=Path, metavar="V", help="stored voices, with --model-dir")

    request = parser.add_argument_group("request")
    request_flags.add_flags(request, seed_help="makes the speech repeatable")
    add = request.add_argument
    add("--encoding", choices=[*map(str, Encoding)], help="(default: from the file's ending)")
    add("--sample-rate", type=int, metavar="HZ")
    access_flags.add_client_flags(parser)
    common.add_engine_flags(parser)
    return parser


def _print_segments(args: argparse.Namespace) -> None:
    with needs_server():
        from cosyvoice_vllm.text import split_text
    given = request_flags.given_options(args)
    options = {name: given[name] for name in given.keys() & _TEXT_OPTIONS}
    for segment in split_text("".join(_read_text(args.text)), **options):
        print(" ".join(segment.text.splitlines()))


def _say(args: argparse.Namespace) -> None:
    options = _options(args)
    make_options(options)  # so that a mistake is reported before the model loads
    recording = args.convert and common.read_file(args.convert)
    path = None if args.output == "-" else Path(args.output)
    if path is not None and (path.is_dir() or not path.absolute().parent.is_dir()):
        raise InvalidRequestError(f"{path} cannot be written: it is a folder, or in a missing one.")
    with _connect(args) as speaker:
        if args.convert:
            stream = speaker.stream_convert(recording, **options)
        elif args.stream_text:
            stream = speaker.stream(_words(_read_text(args.text)), **options)
        else:
            stream = speaker.stream("".join(_read_text(args.text)), **options)
        finished = _write(stream, path)
    for warning in finished.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if finished.reason != FinishReason.STOP:
        print(f"warning: a segment was cut short ({finished.reason})", file=sys.stderr)
    seconds = finished.num_samples / finished.sample_rate
    print(f"Wrote {seconds:.1f} s to {path or 'stdout'} (seed {finished.seed})", file=sys.stderr)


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
    return {
        **request_flags.given_options(args),
        "reference_audio": args.reference_audio and common.read_file(args.reference_audio),
        "interleaving": Interleaving.INTERLEAVE if args.stream_text else Interleaving.AUTO,
        "streaming": args.stream_text or args.output == "-",
        "encoding": args.encoding or _BY_SUFFIX[suffix],
        "sample_rate": args.sample_rate,
    }


def _read_text(text: str) -> Iterator[str]:
    """Standard input is passed on as it arrives."""
    if text != "-":
        yield text
        return
    # Unbuffered: a thread that waits in sys.stdin would hold its lock when the program ends.
    rest = iter(lambda: os.read(sys.stdin.fileno(), 65536), b"")
    start = next(rest, b"")
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        yield from codecs.iterdecode(chain([start], rest), "utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeError as error:
        raise InvalidRequestError(f"Standard input is not UTF-8 or UTF-16: {error}.") from error


def _words(pieces: Iterable[str]) -> Iterator[str]:
    for piece in pieces:
        yield from re.findall(r"\S+\s*|\s+", piece)


def _write(stream: SpeechStream, path: Path | None) -> Finished:
    if path is not None:
        speech = stream.collect()
        speech.save(path)
        return speech.finished
    with stream:
        for event in stream:
            if isinstance(event, AudioChunk):
                sys.stdout.buffer.write(event.data)
                sys.stdout.buffer.flush()
    assert isinstance(event, Finished)
    return event


if __name__ == "__main__":
    main()
