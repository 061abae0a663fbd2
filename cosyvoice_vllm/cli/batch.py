"""Speak every row of a list into a folder. Run it again to resume."""

import argparse
import sys
from contextlib import ExitStack, closing

from cosyvoice_vllm.batch import joining, protection
from cosyvoice_vllm.batch.checked_list import CheckedList
from cosyvoice_vllm.batch.checks import RowCheck, check_codec
from cosyvoice_vllm.batch.jobs import Recipe
from cosyvoice_vllm.batch.manifest import NAME, Manifest, open_manifest
from cosyvoice_vllm.batch.outputs import Outputs
from cosyvoice_vllm.batch.runner import report
from cosyvoice_vllm.batch.subtitle_files import shown
from cosyvoice_vllm.cli import access_flags, batch_run, common, request_flags
from cosyvoice_vllm.cli.batch_flags import parse_arguments
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.options import Output


def main() -> None:
    args = parse_arguments(__doc__)
    with (
        batch_run.command("cosyvoice-batch"),
        closing(CheckedList(args.input, args.input_format, args.input_encoding)) as rows,
    ):
        recipe = _recipe(args)
        for row in rows if args.srt else ():
            shown(row.text)  # fails now if that needs an extra which is missing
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


def _check_files(
    args: argparse.Namespace, rows: CheckedList, recipe: Recipe, manifest: Manifest | None
) -> None:
    """Refuse a run that would replace a file which it should not. A dry run may have no folder."""
    targets = [path for path in (args.join, args.srt) if path]
    in_use = [*batch_run.named_paths(args, but=targets), *protection.clips_of(rows)]
    if manifest:
        protection.check_row_files(rows, recipe, manifest, in_use + targets, args.overwrite)
        in_use += [manifest.folder / NAME, *protection.finished_namesakes(targets, manifest)]
    protection.check_targets(targets, in_use, args.out_dir)


def _print_rows(args: argparse.Namespace, rows: CheckedList, recipe: Recipe) -> int:
    num_failed = 0
    with ExitStack() as stack, common.printing():
        manifest = args.out_dir and stack.enter_context(closing(Manifest(args.out_dir)))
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


def _run(args: argparse.Namespace, rows: CheckedList, recipe: Recipe) -> int:
    with open_manifest(args.out_dir) as manifest:
        _check_files(args, rows, recipe, manifest)
        runner = batch_run.run_rows(args, rows, recipe, manifest, [args.join] if args.join else [])
        if args.join and runner.tally.num_failed:
            print(f"{args.join} was not written, since rows are missing.", file=sys.stderr)
        elif args.join:
            with Outputs(args.out_dir).writing(args.join, args.input.name) as places:
                places += joining.join(rows, manifest, args.pause, args.join)
            if args.srt:
                joining.write_subtitles(places, args.srt)
        batch_run.report_doubts(args, rows, manifest)
    return runner.tally.num_failed


if __name__ == "__main__":
    main()
