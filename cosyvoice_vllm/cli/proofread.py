"""Listen to a batch folder, or to a narration's work folder, and list the rows that sound wrong."""

import argparse
import asyncio
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cosyvoice_vllm.batch.manifest import NAME, Entry, Manifest, open_manifest
from cosyvoice_vllm.batch.outputs import PAGE_NAME, LastRun, Outputs
from cosyvoice_vllm.batch.runner import progress_bar
from cosyvoice_vllm.batch.subtitle_files import timestamp
from cosyvoice_vllm.cli import common
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.extras import needs_server
from cosyvoice_vllm.core.settings import DEVICES
from cosyvoice_vllm.proofreading.recogniser import DEFAULT_ASR_MODEL

if TYPE_CHECKING:
    from cosyvoice_vllm.batch.proofs import Judge
    from cosyvoice_vllm.proofreading.page import Doubt

_ROWS_IN_FLIGHT = 96


def main() -> None:
    parser = common.new_parser("cosyvoice-proofread", __doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help=f"the one that holds {NAME}")
    add_model_flag(parser)
    parser.add_argument("--device", choices=DEVICES, default="auto", help="(default: auto)")
    parser.set_defaults(retries=0)
    args = parser.parse_args()
    with (
        common.command(parser.prog, failure_status=2),
        open_manifest(_find(args.folder)) as manifest,
    ):
        run = LastRun.read(manifest.folder)
        outputs = [output for output in Outputs(manifest.folder) if output.is_whole]
        if not outputs:  # there is nothing for the page to lie beside
            run = replace(run, page=PAGE_NAME)
        placed = {place.row_id for output in outputs for place in output.places}
        skipped = set(run.outdated) - placed
        ids = [entry["id"] for entry in manifest if entry["id"] not in skipped]
        judge = load_judge(args, manifest.folder, run)
        try:
            asyncio.run(_hear(judge, manifest, ids))
        finally:
            manifest.finish(ids)
        problems = write_report(manifest, run, filter(None, map(manifest.get, ids)))
        common.print_lines(f"{row_id}\t{problem}" for row_id, problem in problems.items())
    sys.exit(1 if problems else 0)


def add_model_flag(parser: argparse.ArgumentParser) -> None:
    summary = f"the recogniser: a folder or a Hugging Face id (default: {DEFAULT_ASR_MODEL})"
    parser.add_argument("--asr-model", metavar="M", help=summary)


def load_judge(args: argparse.Namespace, folder: Path, run: LastRun) -> "Judge":
    """Load the recogniser, once it is known that the page can be written."""
    with needs_server("[asr]"):
        from cosyvoice_vllm.batch.proofs import Judge
        from cosyvoice_vllm.proofreading.page import check_page_path
    check_page_path(folder / run.page)
    return Judge(args.asr_model, args.device, args.retries)


def write_report(manifest: Manifest, run: LastRun, entries: Iterable[Entry]) -> dict[str, str]:
    """Write the page, and return what is doubtful in each row, by its id."""
    from cosyvoice_vllm.batch.proofs import doubts_of
    from cosyvoice_vllm.proofreading.page import write_page

    folder = manifest.folder
    times: dict[str, list[tuple[int, str]]] = {}
    for output in Outputs(folder):
        for place in output.places if output.is_whole else ():
            time = f"{timestamp(place.start)[:-2]} in {output.path.name}"
            times.setdefault(place.row_id, []).append((place.text_start, time))
    problems: dict[str, list[str]] = {}

    def doubts() -> Iterator[tuple["Doubt", str, str]]:
        for entry in entries:
            for doubt in doubts_of(entry, folder):
                problems.setdefault(doubt.row_id, []).append(" ".join(doubt.problem.split()))
                segment = entry["segments"][doubt.number - 1] if doubt.number else {}
                where = f"{doubt.row_id}#{doubt.number}" if segment else doubt.row_id
                own = times.get(doubt.row_id, [])
                places = [time for start, time in own if segment.get("text_start", start) == start]
                if segment and not places:
                    places = [f"{timestamp(segment['start'])[:-2]} in {entry['audio']}"]
                yield doubt, ", ".join(places) or where, run.retake_command(folder, where)

    path = (folder.resolve() / run.page).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    count = write_page(path, folder.resolve().name, doubts())
    print(f"Doubtful segments: {count}. Wrote {path}", file=sys.stderr)
    return {row_id: "; ".join(own) for row_id, own in problems.items()}


def _find(given: Path) -> Path:
    """Return the folder to hear. A narration's output stands for its default work folder."""
    for folder in (given, given / ".parts", given.parent / f"{given.stem}.parts"):
        if (folder / NAME).is_file():
            return folder
    raise InvalidRequestError(f"{given} has no {NAME}. Give a run's --out-dir or --work-dir.")


async def _hear(judge: "Judge", manifest: Manifest, ids: list[str]) -> None:
    entries = filter(None, map(manifest.get, ids))

    async def work() -> None:
        for entry in entries:
            if entry["status"] == "done":
                heard = await judge.hear_row(entry, manifest.folder)
                if heard != entry:
                    manifest.add(heard)
            bar.update()

    with progress_bar("Listening", len(ids), "row") as bar:
        await asyncio.gather(*(work() for _ in range(_ROWS_IN_FLIGHT)))


if __name__ == "__main__":
    main()
