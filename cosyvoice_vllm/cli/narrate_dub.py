"""cosyvoice-narrate, for a subtitle file."""

import argparse
import sys

from cosyvoice_vllm.batch.outputs import Outputs
from cosyvoice_vllm.cli import common, narrate_run
from cosyvoice_vllm.narration import preview
from cosyvoice_vllm.narration.audio_files import Labels
from cosyvoice_vllm.narration.cues import read_subtitles
from cosyvoice_vllm.narration.dubbing import write_dub
from cosyvoice_vllm.narration.video import Film

_MAX_SPEED = 1.4
_ORIGINAL_VOLUME = 0.2


def dub(args: argparse.Namespace) -> bool:
    """Returns whether every cue was spoken."""
    voices = dict(args.speaker or [])
    subtitles = read_subtitles(
        args.input, args.input_format, args.input_encoding, voices, args.language
    )
    cues = subtitles.cues
    passages = [passage for cue in cues for passage in cue.passages]
    recipe = narrate_run.recipe_of(args)
    max_speed = args.max_speed or _MAX_SPEED
    labels = Labels(bit_rate=args.bit_rate)
    volume = _ORIGINAL_VOLUME if args.original_volume is None else args.original_volume
    film = Film(args.video, volume) if args.video else None
    targets = [args.output] if args.output else []
    narrate_run.check_output(args, labels, targets, film)
    narrate_run.report_left_out(args, recipe, subtitles.record, passages)
    if args.dry_run:
        split = narrate_run.splitter(args, recipe)
        common.print_lines(preview.dub_lines(subtitles, split, args.speed or 1, max_speed))
        return True
    with narrate_run.recorded(args, recipe, passages, "cue", targets) as recordings:
        if recordings is None:
            return False
        with Outputs(args.work_dir).writing(args.output, args.input.name) as places:
            result = write_dub(cues, recordings, max_speed, args.output, labels, film)
            places += result.places
    for cue, seconds in result.overruns:
        place = cue.passages[0].description
        print(f"{args.input}, {place}: It runs {seconds:.2f} s into the next cue.", file=sys.stderr)
    print(
        f"Wrote {preview.clock(result.seconds)} to {args.output}. Cues sped up: "
        f"{result.num_sped_up}; still too long: {len(result.overruns)}."
    )
    return True
