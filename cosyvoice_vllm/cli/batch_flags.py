"""The command line of cosyvoice-batch, and the part of it that cosyvoice-narrate shares."""

import argparse
from pathlib import Path

from cosyvoice_vllm.batch.lists import READERS
from cosyvoice_vllm.batch.rows import MAX_PAUSE_SECONDS
from cosyvoice_vllm.cli import access_flags, common, proofread, request_flags
from cosyvoice_vllm.client.messages import DEFAULT_ADDRESS
from cosyvoice_vllm.core.options import Output

_ENCODINGS = ("wav", "flac", "mp3", "opus", "aac")


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = common.new_parser("cosyvoice-batch", description)
    _add_list_flags(parser)
    add_run_flags(parser)
    _add_row_flags(parser)
    _add_output_flags(parser)
    access_flags.add_client_flags(parser)
    common.add_engine_flags(parser)
    args = parser.parse_args()
    refuse_first(parser, run_problems(args) | _problems(args))
    return args


def refuse_first(parser: argparse.ArgumentParser, problems: dict[str, object]) -> None:
    """`problems` gives, for each message, whether it applies."""
    for message, applies in problems.items():
        if applies:
            parser.error(message)


def _add_list_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="INPUT", help="plain text, CSV, TSV, JSON or meta.lst")
    add("--input-format", choices=READERS, help="(default: from the file's ending)")
    add("--out-dir", type=Path, metavar="O", help="gets the rows' files and manifest.jsonl")
    add("--dry-run", action="store_true", help="print the rows, and what a run would reject")


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--server", metavar="HOST:PORT", help=f"(default: {DEFAULT_ADDRESS})")
    add("--model-dir", metavar="D", help="load this folder or Hugging Face id instead")
    add("--voice-dir", type=Path, metavar="V", help="stored voices, with --model-dir")
    add("--ray", metavar="ADDRESS", help="load --model-dir on this running Ray cluster")
    add("--actors", type=int, metavar="N", help="engines on Ray (default: one for each GPU)")
    add("--concurrency", type=int, metavar="N", help="texts in flight (default: 256 an engine)")
    add("--retries", type=int, default=2, metavar="N", help="of a suspect segment (default: 2)")
    add("--proofread", action="store_true", help="hear each segment, and retry it if words differ")
    proofread.add_model_flag(parser)
    parser.set_defaults(prog=parser.prog)
    add(
        "--retake",
        action="append",
        default=[],
        metavar="WHERE",
        help="speak a sentence again: its time in the finished file, such as 12:40, or some of "
        "its words. May be repeated",
    )
    add("--prune", action="store_true", help="then delete the speech that this run does not use")
    add("--overwrite", action="store_true", help="replace files that an earlier run did not make")


def _add_row_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for rows that do not say otherwise")
    request_flags.add_flags(group, seed_help="each row's seed follows from this and its id")
    add = group.add_argument
    add("--min-tokens", type=int, metavar="N", help="speech tokens in a segment, 25 a second")
    add("--max-tokens", type=int, metavar="N")


def _add_output_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--output", choices=[*map(str, Output)], default="audio", help="(default: audio)")
    add("--encoding", choices=_ENCODINGS, default="wav", help="(default: wav)")
    add("--sample-rate", type=int, metavar="HZ")
    add("--word-times", action="store_const", const=True, help="list them in the manifest")
    add("--join", type=Path, metavar="FILE", help="also write all rows as one recording")
    add("--pause", type=float, default=0.5, metavar="S", help="between joined rows (default: 0.5)")
    add("--srt", type=Path, metavar="FILE", help="subtitles for that: SRT, or WebVTT for .vtt")


def run_problems(args: argparse.Namespace) -> dict[str, object]:
    return {
        "give either --server or --model-dir": args.server and args.model_dir,
        "--voice-dir needs --model-dir": args.voice_dir and not args.model_dir,
        "--ray needs an address and --model-dir": args.ray == ""
        or (args.ray and not args.model_dir),
        "--actors needs --ray": args.actors is not None and not args.ray,
        "--concurrency must be 1 or more": args.concurrency is not None and args.concurrency < 1,
        "--retries must be 0 or more": args.retries < 0,
        "--asr-model needs --proofread": args.asr_model is not None and not args.proofread,
    }


def _problems(args: argparse.Namespace) -> dict[str, object]:
    is_joinable = args.encoding == "wav" and args.output != Output.TOKENS
    return {
        "give the folder to write with --out-dir": not (args.out_dir or args.dry_run),
        f"--pause must be from 0 to {MAX_PAUSE_SECONDS}": not 0 <= args.pause <= MAX_PAUSE_SECONDS,
        "--proofread needs audio": args.proofread and args.output == Output.TOKENS,
        "--srt needs --join, and a file of its own": args.srt and args.join in (None, args.srt),
        "--join needs the rows as WAV; its own ending picks its encoding": (
            args.join and not is_joinable
        ),
        f"the file for --join must end in one of {', '.join(_ENCODINGS)}": (
            args.join and args.join.suffix[1:].lower() not in _ENCODINGS
        ),
    }
