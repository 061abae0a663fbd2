"""Flags from the environment: COSYVOICE_HTTP_PORT stands for --http-port."""

import argparse
from collections.abc import Mapping, Sequence

PREFIX = "COSYVOICE_"
HELP = (
    "Every flag can also come from the environment, as COSYVOICE_HTTP_PORT for --http-port. "
    "Separate the values of a flag that may be repeated with spaces. The command line wins."
)


def parse(
    parser: argparse.ArgumentParser, arguments: Sequence[str], environment: Mapping[str, str]
) -> argparse.Namespace:
    given = {argument.partition("=")[0] for argument in arguments}
    implied = []
    for action in parser._actions:
        flag = action.option_strings[-1]
        name = PREFIX + flag.removeprefix("--").replace("-", "_").upper()
        if name in environment and flag not in given and flag not in ("--help", "--version"):
            try:
                implied += _arguments(parser, action, environment[name])
            except argparse.ArgumentError as error:
                parser.error(f"{name}: {error.message}")
    return parser.parse_args([*implied, *arguments])


def _arguments(parser: argparse.ArgumentParser, action: argparse.Action, text: str) -> list[str]:
    flag = action.option_strings[-1]
    if not text.strip():  # most likely a secret that was not filled in
        raise argparse.ArgumentError(action, "it is empty; give it a value, or unset it")
    if action.nargs == 0:
        if text.lower() not in ("1", "true", "0", "false"):
            raise argparse.ArgumentError(action, "it must be 1, true, 0 or false")
        return [flag] if text.lower() in ("1", "true") else []
    values = text.split() if isinstance(action, argparse._AppendAction) else [text.strip()]
    for value in values:  # now, so that an error can name the variable
        parser._check_value(action, parser._get_value(action, value))
    if "--" in values:  # argparse would drop it
        raise argparse.ArgumentError(action, "-- is not a value")
    return [f"{flag}={value}" for value in values]
