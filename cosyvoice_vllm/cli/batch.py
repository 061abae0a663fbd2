"""Speak every row of a list into a folder. Run it again to resume."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

from cosyvoice_vllm.batch import joining, protection
from cosyvoice_vllm.batch.checks import RowCheck, check_codec
from cosyvoice_vllm.batch.jobs import Recipe
from cosyvoice_vllm.batch.lists import READERS, read_list
from cosyvoice_vllm.batch.manifest import NAME, Manifest, open_manifest
from cosyvoice_vllm.batch.outputs import Outputs
from cosyvoice_vllm.batch.rows import MAX_PAUSE_SECONDS, Rows
from cosyvoice_vllm.batch.runner import report
from cosyvoice_vllm.batch.subtitle_files import shown
from cosyvoice_vllm.cli import access_flags, batch_run, common, request_flags
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.options import Output

_ENCODINGS = ("wav", "flac", "mp3", "opus", "aac")


def main() -> None:
    args = _parse_arguments()
    with batch_run.command("cosyvoice-batch"):
        rows = read_list(args.input, args.input_format, args.input_encoding)
        recipe = _recipe(args)
        for row in rows if args.srt else ():
            shown(row.text)  # fails now if that needs an extra which is missing
        num_failed = (_print_rows if args.dry_run else _run)(args, rows, recipe)
    sys.exit(1 if num_failed else 0)


def _parse_arguments() -> argparse.Namespace:
    parser = common.new_parser("cosyvoice-batch", __doc__)
    add = parser.add_argument
    add("input", type=Path, metavar="INPUT", help="plain text, CSV, TSV, JSON or meta.lst")
    add("--input-format", choices=READERS, help="(default: from the file's ending)")
    add("--out-dir", type=Path, metavar="O", help="gets the rows' files and manifest.jsonl")
    add("--dry-run", action="store_true", help="print the rows, and what a run would reject")
    batch_run.add_run_flags(parser)
    _add_row_flags(parser)
    _add_output_flags(parser)
    access_flags.add_client_flags(parser)
    common.add_engine_flags(parser)
    args = parser.parse_args()
    batch_run.check_flags(parser, args, _problems(args))
    return args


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


def _recipe(args: argparse.Namespace) -> Recipe:
    others = ("sample_rate", "min_tokens", "max_tokens", "word_times")
    recipe = Recipe(
        request_flags.given_options(args, *others),
        Output(args.output),
        Encoding(args.encoding),
        args.retries,
        allows_silence=args.join is not None,
    )
    check_codec(recipe.encoding, args.sample_rate, may_resample=False)
    if args.join:
        check_codec(Encoding(args.join.suffix[1:].lower()), args.sample_rate, may_resample=True)
    return recipe


def _check_files(
    args: argparse.Namespace, rows: Rows, recipe: Recipe, manifest: Manifest | None
) -> None:
    """Refuse a run that would replace a file which it should not. A dry run may have no folder."""
    targets = [path for path in (args.join, args.srt) if path]
    in_use = [*batch_run.named_paths(args, but=targets), *protection.clips_of(rows)]
    if manifest:
        protection.check_row_files(rows, recipe, manifest, in_use + targets, args.overwrite)
        in_use += [manifest.folder / NAME, *protection.finished_namesakes(targets, manifest)]
    protection.check_targets(targets, in_use, args.out_dir)


def _print_rows(args: argparse.Namespace, rows: Rows, recipe: Recipe) -> int:
    num_failed = 0
    with ExitStack() as stack, common.printing():
        manifest = args.out_dir and Manifest(args.out_dir)
        _check_files(args, rows, recipe, manifest)
        connection = access_flags.client_arguments(args)
        client = stack.enter_context(Client(args.server, **connection)) if args.server else None
        check = RowCheck(recipe, client)
        for row in rows:
            try:
                check(row)
            except InvalidRequestError as error:
                num_failed += 1
                report(rows, row, str(error))
            else:
                print(row.id, row.text.replace("\n", r"\n").replace("\t", r"\t"), sep="\t")
    return num_failed


def _run(args: argparse.Namespace, rows: Rows, recipe: Recipe) -> int:
    with open_manifest(args.out_dir) as manifest:
        _check_files(args, rows, recipe, manifest)
        files = [args.join] if args.join else []
        num_failed = batch_run.run_rows(args, rows, recipe, manifest, files)
        if args.join and num_failed:
            print(f"{args.join} was not written, since rows are missing.", file=sys.stderr)
        elif args.join:
            with Outputs(args.out_dir).writing(args.join, args.input.name) as places:
                places += joining.join(rows, manifest, args.pause, args.join)
            if args.srt:
                joining.write_subtitles(places, args.srt)
        batch_run.report_doubts(args, rows, manifest)
    return num_failed


if __name__ == "__main__":
    main()
