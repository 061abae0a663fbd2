"""Flags, error handling and printing that the commands share."""

import argparse
import io
import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cosyvoice_vllm.core.environment import hide_library_warnings, keep_private
from cosyvoice_vllm.core.errors import CosyVoiceError, InvalidRequestError
from cosyvoice_vllm.core.extras import needs_server
from cosyvoice_vllm.core.settings import (
    ARRANGEMENTS,
    BACKENDS,
    DEFAULT_FLOW_STEPS,
    DEFAULT_LLM_FILE,
    DEFAULT_MODEL,
    DEVICES,
    DTYPES,
    LM_WORKERS,
    QUANTIZATIONS,
    Settings,
)
from cosyvoice_vllm.core.version import VERSION

# The flags whose values go into `Settings` as they are.
_PLAIN_FLAGS = (
    *("model_dir", "llm_file", "backend", "device", "lm_worker", "arrangement"),
    *("dtype", "vocoder_dtype", "quantization", "flow_steps", "memory_gib"),
)
_SEEDED = ("cosyvoice2", "cosyvoice3")

# On import, since that is all that vLLM's process runs of a command before it loads vLLM.
hide_library_warnings()


def new_parser(prog: str, description: str | None) -> argparse.ArgumentParser:
    """Make a command's parser. Flags cannot be abbreviated, since a new one could break that."""
    parser = argparse.ArgumentParser(prog=prog, description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"{prog} {VERSION}")
    return parser


def add_engine_flags(parser: argparse.ArgumentParser, dtype: str = "auto") -> None:
    add = parser.add_argument_group("engine").add_argument
    add("--backend", choices=BACKENDS, default="auto", help="what runs the LM (default: auto)")
    add("--device", choices=DEVICES, default="auto", help="(default: auto)")
    add(
        "--lm-worker",
        choices=LM_WORKERS,
        default="auto",
        help="inside vLLM: ours, which makes tokens in bursts and aligns words, or vLLM's own "
        "(default: auto, which is bursts on a CPU and vllm on a GPU)",
    )
    add(
        "--arrangement",
        choices=ARRANGEMENTS,
        default="auto",
        help="one-context runs the flow and the vocoder in vLLM's process, so that a GPU overlaps "
        "them with the LM (default: auto, which is two-contexts)",
    )
    add(
        "--dtype",
        choices=DTYPES,
        default=dtype,
        help="on a CPU, auto is float32 with the LM's weights stored in float16; on a GPU, "
        "bfloat16 for the LM and float16 for the rest (default: %(default)s)",
    )
    add(
        "--vocoder-dtype",
        choices=DTYPES,
        default="auto",
        help="the vocoder's own precision (default: auto, which is the flow's)",
    )
    add(
        "--llm-file",
        default=DEFAULT_LLM_FILE,
        metavar="NAME",
        help="the LM's weights in the model folder, such as CosyVoice3's llm.rl.pt "
        "(default: %(default)s)",
    )
    add(
        "--quantization",
        choices=QUANTIZATIONS,
        help="quantised LM weights, which change the speech: int8 on a CPU, fp8 on a GPU, or awq "
        "from the model's llm-awq folder (default: none)",
    )
    add(
        "--flow-steps",
        type=int,
        default=DEFAULT_FLOW_STEPS,
        metavar="N",
        help="steps of the flow's solver; fewer are faster and take less memory, but change the "
        "sound (default: %(default)s, as upstream)",
    )
    add(
        "--memory-gib",
        type=float,
        metavar="N",
        help="memory for LM and flow together (default: up to 20 on a GPU and 8 on a CPU)",
    )
    add(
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
    """The model and engine flags again, for a server that this command starts."""
    given = {name: value for name in _PLAIN_FLAGS if (value := getattr(args, name)) is not None}
    return [
        *(f"--{name.replace('_', '-')}={value}" for name, value in given.items()),
        *(f"--engine-arg={key}={json.dumps(value)}" for key, value in args.engine_arg),
    ]


def engine_settings(args: argparse.Namespace, **others: Any) -> Settings:
    plain = {name: getattr(args, name) for name in _PLAIN_FLAGS}
    return Settings(**plain, engine_args=dict(args.engine_arg), **others)


def read_file(path: Path, limit: int | None = None) -> bytes:
    """`limit` counts bytes. The file may be a pipe."""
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


def _key_and_value(argument: str) -> tuple[str, Any]:
    key, equals, value = argument.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{argument!r} is not KEY=VALUE")
    key = key.lstrip("-").replace("-", "_")
    try:
        return key, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return key, value
