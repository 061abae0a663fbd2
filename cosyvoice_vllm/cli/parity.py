"""Compare the code that serves with golden outputs of upstream, or vLLM with PyTorch on a text.

Exits with 1 if a gate is missed, and with 2 if nothing could be compared.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from cosyvoice_vllm.cli import common
from cosyvoice_vllm.core.extras import needs_server
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.core.rollout import MAX_SAMPLES

if TYPE_CHECKING:
    from cosyvoice_vllm.tools.parity.gates import Comparison

_MISS = 1
_NOTHING = 2
_SEEDS = 16
_TEXT_FLAGS = ("voice", "reference_audio", "reference_text", "seeds", "asr")


def main() -> None:
    parser = common.new_parser("cosyvoice-parity", __doc__)
    common.add_model_or_seeded_flags(parser.add_mutually_exclusive_group())
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--golden", type=Path, metavar="G", help="a folder of golden files")
    what.add_argument("--text", help="a sentence on which to compare the two backends")
    _add_text_flags(parser)
    common.add_engine_flags(parser)
    parser.set_defaults(dtype="float32")
    args = parser.parse_args()
    if args.golden and any(getattr(args, name) is not None for name in _TEXT_FLAGS):
        parser.error(f"only --text takes --{', --'.join(_TEXT_FLAGS).replace('_', '-')}")
    if args.text is not None and args.backend == "torch":
        parser.error("--text runs both backends")
    if args.seeds is not None and not 2 <= args.seeds <= MAX_SAMPLES:
        parser.error(f"--seeds must be from 2 to {MAX_SAMPLES}")
    with common.command(parser.prog, failure_status=_NOTHING):
        common.resolve_seeded(args)
        comparisons = _compare(args) if args.golden else _compare_backends(args)
    if args.golden and all(comparison.measure == "run" for comparison in comparisons):
        print(f"Nothing in {args.golden} could be compared.", file=sys.stderr)
        sys.exit(_NOTHING)
    sys.exit(0 if all(comparison.has_passed for comparison in comparisons) else _MISS)


def _add_text_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("with --text").add_argument
    add("--voice", help="one of the model's voices")
    add("--reference-audio", type=Path, metavar="FILE", help="a clip to clone")
    add("--reference-text", metavar="TEXT", help="what the clip says")
    add("--seeds", type=int, metavar="N", help=f"samples on each backend (default: {_SEEDS})")
    add(
        "--asr",
        nargs="?",
        const="openai/whisper-base",
        metavar="MODEL",
        help="also report a Whisper model's error rate (default: %(const)s)",
    )


def _compare_backends(args: argparse.Namespace) -> list[Comparison]:
    with needs_server():
        from cosyvoice_vllm.tools.parity.backends import compare_backends

    options = Options(
        voice=args.voice,
        reference_audio=args.reference_audio and common.read_file(args.reference_audio),
        reference_text=args.reference_text or "",
        seed=0,
    )
    settings = common.engine_settings(args)
    return _show(compare_backends(settings, options, args.text, args.seeds or _SEEDS, args.asr))


def _compare(args: argparse.Namespace) -> list[Comparison]:
    with needs_server():
        from cosyvoice_vllm.tools.parity.run import check_folder
        from cosyvoice_vllm.tools.parity.subject import Subject

    with Subject(common.engine_settings(args)) as subject:
        hardware = subject.hardware
        print(f"{hardware.backend} on {hardware.device.type}, dtype {args.dtype}")
        return _show(check_folder(subject, args.golden))


def _show(results: Iterable[Comparison | str]) -> list[Comparison]:
    comparisons = []
    for result in results:
        if isinstance(result, str):
            print(f"      {result}", flush=True)
            continue
        verdict = "ok" if result.has_passed else "MISS"
        numbers = f"{result.measure:>5} error {result.error:<9.3g} gate {result.gate:.3g}"
        print(f"{verdict:<5} {result.name:<56} {numbers}", flush=True)
        comparisons.append(result)
    num_passed = sum(comparison.has_passed for comparison in comparisons)
    print(f"{num_passed} within their gates, {len(comparisons) - num_passed} missed")
    return comparisons


if __name__ == "__main__":
    main()
