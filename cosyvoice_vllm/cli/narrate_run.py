"""The steps of cosyvoice-narrate that a book and a dub share."""

import argparse
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cosyvoice_vllm.batch.checks import MODEL_RATE, check_clip, text_options
from cosyvoice_vllm.batch.jobs import Recipe
from cosyvoice_vllm.batch.joining import rate_of
from cosyvoice_vllm.batch.manifest import NAME, open_manifest
from cosyvoice_vllm.batch.protection import check_targets
from cosyvoice_vllm.cli import batch_run, request_flags
from cosyvoice_vllm.core.files import open_atomically
from cosyvoice_vllm.narration.audio_files import Labels, check_format
from cosyvoice_vllm.narration.passages import Passage, rows_of
from cosyvoice_vllm.narration.preview import Split
from cosyvoice_vllm.narration.record import Place, Record
from cosyvoice_vllm.narration.script import SENTENCE_BREAK
from cosyvoice_vllm.narration.sounds import Recordings
from cosyvoice_vllm.narration.video import Film, check_film
from cosyvoice_vllm.text import left_out, split_text

_SAMPLE = Passage("Hello.", "")
# The normaliser drops no word of a text that has only these, and it is slow on a whole book.
_PLAIN = re.compile(
    r"""[A-Za-z0-9À-ɏ\u3400-\u9fff ,.;:!?'"“”‘’()—–…，。！？；：、「」《》（）-]*"""
)


def recipe_of(args: argparse.Namespace, **defaults: Any) -> Recipe:
    """Bad options, and a bad clip, are refused here."""
    options = defaults | request_flags.given_options(args, "sample_rate")
    recipe = Recipe(options, retries=args.retries, allows_silence=True)
    job = recipe.job(_SAMPLE.as_row())
    split_text("", **text_options(job))
    if clip := job.options.get("reference_audio"):
        check_clip(clip)
    return recipe


def check_output(
    args: argparse.Namespace, labels: Labels, targets: Sequence[Path], film: Film | None = None
) -> None:
    """Refuse now what would fail once all has been spoken. A dry run may have no `targets`."""
    rate = args.sample_rate or MODEL_RATE
    if targets and film:
        check_film(film, args.ending, rate, labels)
    elif targets:
        check_format(args.ending, rate, labels)
    targets = [*targets, args.left_out] if args.left_out else targets
    in_use = batch_run.named_paths(args, but=targets)
    in_use += [args.work_dir / NAME] if args.work_dir else []
    check_targets(targets, in_use, args.output if args.is_folder else None)


def _reading_options(args: argparse.Namespace, recipe: Recipe) -> dict[str, Any]:
    """Return the arguments with which `split_text` reads a passage as the model will."""
    options = text_options(recipe.job(_SAMPLE.as_row()))
    return options | request_flags.model_text_options(args.model_dir)


def report_left_out(
    args: argparse.Namespace, recipe: Recipe, record: Record, passages: Iterable[Passage]
) -> None:
    """Add what the normaliser will drop to the record, sum it up, and write it to --left-out."""
    options = _reading_options(args, recipe)
    for number, passage in enumerate(passages):
        if _PLAIN.fullmatch(passage.text.replace(SENTENCE_BREAK, "")):
            continue
        for omission in left_out(passage.text, **options):
            if omission.is_words:
                text = passage.text[omission.start : omission.end].replace(SENTENCE_BREAK, "")
                record.add(Place(sys.maxsize, number, passage.place), omission.rule, text)
    if args.left_out:
        args.left_out.parent.mkdir(parents=True, exist_ok=True)
        with open_atomically(args.left_out) as file:
            file.writelines(f"{line}\n".encode(errors="replace") for line in record.lines())
    if record.entries:
        advice = "" if args.left_out else " (--left-out FILE lists it all)"
        print(f"Not spoken{advice}:", *record.summary(), sep="\n  ", file=sys.stderr)


def splitter(args: argparse.Namespace, recipe: Recipe) -> Split:
    options = _reading_options(args, recipe)

    def split(passage: Passage) -> list[str]:
        own = options | {"language": passage.language} if passage.language else options
        return [" ".join(segment.text.split()) for segment in split_text(passage.text, **own)]

    return split


@contextmanager
def recorded(
    args: argparse.Namespace,
    recipe: Recipe,
    passages: Iterable[Passage],
    unit: str,
    files: Sequence[Path],
) -> Iterator[Recordings | None]:
    """Speaks the passages that the work folder lacks. None means that some have failed."""
    rows = rows_of(passages, args.input)
    with open_manifest(args.work_dir) as manifest:
        voices = {row.options.get("voice") for row in rows}
        samples = [Passage(_SAMPLE.text, "", voice).as_row() for voice in voices]
        num_failed = batch_run.run_rows(args, rows, recipe, manifest, files, unit, samples)
        if num_failed:
            print(
                f"{args.output} was not written, since {unit}s are missing. All others are kept "
                "for the next run.",
                file=sys.stderr,
            )
            yield None
        else:
            yield Recordings(manifest, rate_of(rows, manifest), args.loudness)
            batch_run.report_doubts(args, rows, manifest)
