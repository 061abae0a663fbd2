"""Flags, error handling and printing that the commands share."""

import argparse
import io
import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args, get_type_hints

from cosyvoice_vllm.core.environment import hide_library_warnings, keep_private
from cosyvoice_vllm.core.errors import CosyVoiceError, InvalidRequestError
from cosyvoice_vllm.core.extras import needs_server
from cosyvoice_vllm.core.settings import (
    CHOICES,
    DEFAULT_MODEL,
    LEAST_GPU_QUEUE,
    LEAST_QUEUE,
    QUEUE_PER_STREAM,
    Settings,
)
from cosyvoice_vllm.core.version import VERSION

# This and the tables like it give the help of flags that set a field of `Settings` or `Limits`.
_ENGINE_FLAGS = {
    "--backend": "what runs the LM (default: auto)",
    "--device": "(default: auto)",
    "--lm-worker": "inside vLLM: ours, which makes tokens in bursts and aligns words, or vLLM's "
    "own (default: auto, which is bursts on a CPU and vllm on a GPU)",
    "--arrangement": "one-context runs the flow and the vocoder in vLLM's process, so that a GPU "
    "overlaps them with the LM (default: auto, which is two-contexts)",
    "--dtype": "on a CPU, auto is float32 with the LM's weights stored in float16; on a GPU, "
    "bfloat16 for the LM and float16 for the rest (default: %(default)s)",
    "--vocoder-dtype": "the vocoder's own precision (default: auto, which is the flow's)",
    "--llm-file NAME": "the LM's weights in the model folder, such as CosyVoice3's llm.rl.pt "
    "(default: %(default)s)",
    "--quantization": "quantised LM weights, which change the speech: int8 on a CPU, fp8 on a GPU, "
    "or awq from the model's llm-awq folder (default: none)",
    "--flow-steps N": "steps of the flow's solver; fewer are faster and take less memory, but "
    "change the sound (default: %(default)s, as upstream)",
    "--memory-gib N": "memory for LM and flow together (default: up to 20 on a GPU and 8 on a CPU)",
}
CAPACITY_FLAGS = {
    "--max-streams N": "speak at most N live streams at once "
    "(default: what memory and measured speed allow)",
    "--max-queue N": f"N more may wait, and the rest are refused (default: {QUEUE_PER_STREAM} "
    f"times as many, and at least {LEAST_QUEUE} on a CPU or {LEAST_GPU_QUEUE} on a GPU)",
}
_SEEDED = ("cosyvoice2", "cosyvoice3")

# On import, since that is all that vLLM's process runs of a command before it loads vLLM.
hide_library_warnings()


def new_parser(prog: str, description: str | None) -> argparse.ArgumentParser:
    """Make a command's parser. Flags cannot be abbreviated, since a new one could break that."""
    parser = argparse.ArgumentParser(prog=prog, description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"{prog} {VERSION}")
    return parser


def add_field_flags(
    group: argparse._ActionsContainer, record: type, table: Mapping[str, str]
) -> None:
    """Add a table's flags. Each takes its type and its default from that field of `record`."""
    for usage, text in table.items():
        flag, _, metavar = usage.partition(" ")
        name = _field_name(usage)
        hint = get_type_hints(record)[name]
        group.add_argument(
            flag,
            type=get_args(hint)[0] if get_args(hint) else hint,  # int, for `int | None`
            choices=CHOICES.get(name),
            default=getattr(record, name),
            metavar=metavar or None,
            help=text,
        )


def field_values(args: argparse.Namespace, table: Iterable[str]) -> dict[str, Any]:
    """Return the values of a table's flags, by the names of their fields."""
    return {name: getattr(args, name) for name in map(_field_name, table)}


def add_engine_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("engine")
    add_field_flags(group, Settings, _ENGINE_FLAGS)
    group.add_argument(
        "--engine-arg",
        type=_key_and_value,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a vLLM engine argument; the value is JSON or a string. May be repeated",
    )


def add_model_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--model-dir",
        default=DEFAULT_MODEL,
        metavar="D",
        help="a model folder or a Hugging Face id (default: %(default)s)",
    )


def add_model_or_seeded_flags(group: argparse._ActionsContainer) -> None:
    add_model_flag(group)
    group.add_argument(
        "--seeded",
        nargs="?",
        const=_SEEDED[0],
        choices=_SEEDED,
        help="a full-size model on seeded weights; no download (alone: %(const)s)",
    )


def resolve_seeded(args: argparse.Namespace) -> None:
    if args.seeded:
        with needs_server():
            from cosyvoice_vllm.tools.seeded.folder import seeded_folder
        args.model_dir = str(seeded_folder(args.seeded))


def engine_flags(args: argparse.Namespace) -> list[str]:
    """Spell the model, engine and capacity flags again, for a server that this command starts."""
    values = field_values(args, ["--model-dir", *_ENGINE_FLAGS, *CAPACITY_FLAGS])
    return [
        *(f"--{name.replace('_', '-')}={v}" for name, v in values.items() if v is not None),
        *(f"--engine-arg={key}={json.dumps(value)}" for key, value in args.engine_arg),
    ]


def engine_settings(args: argparse.Namespace, **others: Any) -> Settings:
    """Return the settings that the model and engine flags give, with the fields in `others`."""
    values = field_values(args, ["--model-dir", *_ENGINE_FLAGS])
    return Settings(**values, engine_args=dict(args.engine_arg), **others)


def read_file(path: Path, limit: int | None = None) -> bytes:
    """Read a file or a pipe, and refuse one of more than `limit` bytes."""
    try:
        with path.open("rb") as file:
            data = file.read(None if limit is None else limit + 1)
    except OSError as error:
        raise InvalidRequestError(f"{path} cannot be read: {error.strerror}.") from error
    if limit is not None and len(data) > limit:
        raise InvalidRequestError(f"{path} is over the limit of {limit >> 20} MiB.")
    return data


def read_pronunciations(path: Path | None, encoding: str | None = None) -> dict[str, str]:
    if path is None:
        return {}
    with needs_server("[text]"):
        from cosyvoice_vllm import text
    return text.read_pronunciations(path, encoding)


@contextmanager
def command(prog: str, failure_status: int = 1) -> Iterator[None]:
    """Log to standard error, and end with one line instead of a traceback on our own errors."""
    keep_private()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a locale that lacks a character
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("cosyvoice_vllm").setLevel(logging.INFO)
    try:
        yield
    except (CosyVoiceError, OSError) as error:
        print(f"{prog}: {error}", file=sys.stderr)
        sys.exit(failure_status)
    except KeyboardInterrupt:
        sys.exit(130)


@contextmanager
def printing() -> Iterator[None]:
    """Set standard output to UTF-8, and allow for a reader that may leave early, as `head` does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_lines(lines: Iterable[str]) -> None:
    with printing():
        for line in lines:
            print(line)


def _field_name(usage: str) -> str:
    return usage.split()[0].removeprefix("--").replace("-", "_")


def _key_and_value(argument: str) -> tuple[str, Any]:
    key, equals, value = argument.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{argument!r} is not KEY=VALUE")
    key = key.lstrip("-").replace("-", "_")
    try:
        return key, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return key, value
