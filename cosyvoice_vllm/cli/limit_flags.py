"""The server's flags for overload, idle callers, stuck stages and shutdown."""

import argparse
from dataclasses import fields

from cosyvoice_vllm.core.settings import LEAST_GPU_QUEUE, LEAST_QUEUE, QUEUE_PER_STREAM, Limits


def add_capacity_flags(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add(
        "--max-streams",
        type=int,
        metavar="N",
        help="speak at most N live streams at once (default: what memory and measured speed allow)",
    )
    add(
        "--max-queue",
        type=int,
        metavar="N",
        help=f"N more may wait, and the rest are refused (default: {QUEUE_PER_STREAM} times as "
        f"many, and at least {LEAST_QUEUE} on a CPU or {LEAST_GPU_QUEUE} on a GPU)",
    )


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("limits")
    add_capacity_flags(group)
    add = group.add_argument
    for name, default, meaning in (
        ("idle", Limits.idle_timeout, "give up on a caller who stops reading or writing"),
        ("stall", Limits.stall_timeout, "exit if a stage is stuck or keeps failing"),
        ("drain", 20.0, "let open requests go on after SIGTERM"),
    ):
        text = f"{meaning} for this long (default: {default:g})"
        add(f"--{name}-timeout", type=float, default=default, metavar="SECONDS", help=text)
    add(
        "--hand-over",
        action="store_true",
        help="on SIGTERM, make clients connect anew, so that a balancer can send them elsewhere",
    )


def limits(args: argparse.Namespace) -> Limits:
    return Limits(**{field.name: getattr(args, field.name) for field in fields(Limits)})
