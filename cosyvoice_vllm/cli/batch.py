"""Speak every row of a list into a folder. Run it again to resume."""

import argparse
import sys
from contextlib import ExitStack, closing

from cosyvoice_vllm.batch import joining
from cosyvoice_vllm.batch.checked_list import CheckedList
from cosyvoice_vllm.batch.checks import RowCheck, check_codec
from cosyvoice_vllm.batch.jobs import Recipe
from cosyvoice_vllm.batch.manifest import NAME, open_manifest
from cosyvoice_vllm.batch.runner import Runner, is_row_file, protect_clips, report
from cosyvoice_vllm.cli import access_flags, batch_run, common, request_flags
from cosyvoice_vllm.cli.batch_flags import parse_arguments
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.options import Output


def main() -> None:
    args = parse_arguments(__doc__)
    batch_run.unwind_on_signals()
    with (
        common.command("cosyvoice-batch", failure_status=2),
        closing(CheckedList(args.input, args.input_format, args.input_encoding)) as rows,
    ):
        recipe = _recipe(args)
        _check_targets(args, rows, recipe)
        num_failed = (_print_rows if args.dry_run else _run)(args, rows, recipe)
    sys.exit(1 if num_failed else 0)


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


def _check_targets(args: argparse.Namespace, rows: CheckedList, recipe: Recipe) -> None:
    folder = args.out_dir
    for path in filter(None, (args.join, args.srt)):
        in_use = [args.input, args.reference_audio, args.pronunciations, folder and folder / NAME]
        if folder and is_row_file(path, rows, recipe, folder):
            in_use.append(path)
        batch_run.check_target(path, in_use, folder)


def _print_rows(args: argparse.Namespace, rows: CheckedList, recipe: Recipe) -> int:
    if args.out_dir:
        protect_clips(rows, recipe, args.out_dir)
    num_failed = 0
    with ExitStack() as stack, common.printing():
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


def _run(args: argparse.Namespace, rows: CheckedList, recipe: Recipe) -> int:
    with open_manifest(args.out_dir) as manifest:
        runner = Runner(rows, recipe, manifest)
        try:
            batch_run.speak(args, runner)
        finally:
            manifest.finish(row.id for row in rows)
            batch_run.summarise(runner)
        if args.join and runner.tally.num_failed:
            print(f"{args.join} was not written, since rows are missing.", file=sys.stderr)
        elif args.join:
            joining.join(rows, manifest, args.pause, args.join)
            if args.srt:
                joining.write_subtitles(rows, manifest, args.pause, args.srt)
    return runner.tally.num_failed


if __name__ == "__main__":
    main()
