"""Lists the public API. `python -m tests.surface` prints what the manual shows, for surface.txt."""

import argparse
import enum
import importlib
import inspect
import re
from contextlib import suppress
from unittest.mock import patch

from fastapi.openapi.utils import get_openapi

from cosyvoice_vllm.proto import legacy_pb2, tts_pb2
from cosyvoice_vllm.server.access import Access
from cosyvoice_vllm.server.http.app import make_app
from tests.paths import ROOT

PACKAGES = ("", ".client", ".compat", ".cluster")
# The package loads these on first use, and the manual imports those of other modules.
OTHERS = (
    *(f":{name}" for name in ("AutoModel", "CosyVoice2", "Synthesizer", "VllmQwen2LM")),
    ".audio:complete_file",
    ".core.encoding:Encoding",
    ".proto.tts_pb2_grpc:add_TextToSpeechServicer_to_server",
)
COMMANDS = ("serve", "say", "batch", "narrate", "proofread", "voices", "parity", "bench")


def _parameters(function):
    """Each by name, and with its position if it can be given by that."""
    with suppress(TypeError, ValueError):
        for index, own in enumerate(inspect.signature(function).parameters.values()):
            if own.kind == own.KEYWORD_ONLY and not own.name.startswith("_"):
                yield own.name
            elif own.kind == own.POSITIONAL_OR_KEYWORD and own.name != "self":
                yield f"{own.name}@{index}"


def _names():
    exported = (
        f"{package}:{name}"
        for package in PACKAGES
        for name in importlib.import_module(f"cosyvoice_vllm{package}").__all__
    )
    for path in (*exported, *OTHERS):
        module, name = f"cosyvoice_vllm{path}".split(":")
        value = getattr(importlib.import_module(module), name)
        if isinstance(value, enum.EnumType):
            yield f"{module}:{name}", [f"{member.name}={member.value}" for member in value]
            continue
        yield f"{module}:{name}", _parameters(value) if callable(value) else ()
        if name == "EngineActor":
            value = value.__ray_metadata__.modified_class
        for member in dir(value) if isinstance(value, type) else ():
            if not (member.startswith("_") or hasattr(OSError, member)):
                yield f"{module}:{name}.{member}", _parameters(getattr(value, member))


def _flags(parser, title):
    yield title, [flag for action in parser._actions for flag in action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, child in action.choices.items():
                yield from _flags(child, f"{title}/{name}")


def _commands():
    def stop(parser, *_):
        raise SystemExit(parser)

    for name in COMMANDS:
        with patch.object(argparse.ArgumentParser, "parse_args", stop):
            try:
                importlib.import_module(f"cosyvoice_vllm.cli.{name}").main()
            except SystemExit as stopped:
                yield from _flags(stopped.code, f"cosyvoice-{name}")


def _routes():
    app = make_app(None, Access(), None)
    schema = get_openapi(title="x", version="1", routes=app.routes)
    yield from schema["paths"].items()
    for name, model in schema["components"]["schemas"].items():
        yield f"schema:{name}", model.get("properties", ())


def _rpcs():
    for file in (tts_pb2.DESCRIPTOR, legacy_pb2.DESCRIPTOR):
        for service in file.services_by_name.values():
            yield service.full_name, service.methods_by_name
        for message in file.message_types_by_name.values():
            yield message.full_name, [f"{field.name}={field.number}" for field in message.fields]
        for kind in file.enum_types_by_name.values():
            yield kind.full_name, [f"{value.name}={value.number}" for value in kind.values]


def surface():
    return {
        name: list(parts) for part in (_names, _commands, _routes, _rpcs) for name, parts in part()
    }


def promised():
    """The part of `surface` whose names stand in the manual's code, or in the examples.

    The proto files are the manual of the RPCs, and the server's /docs page that of its routes.
    """
    pages = "\n".join(p.read_text() for p in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    code = re.findall(r"```.*?```|`[^`]+`", pages, re.DOTALL)
    code += (example.read_text() for example in ROOT.glob("client/*.*"))
    shown = set(re.findall(r"(?<![\w-])--?\w[\w-]*|\w+", " ".join(code)))
    for name, parts in surface().items():
        if name.startswith("cosyvoice-"):
            yield name, [flag for flag in parts if flag in shown]
        elif not (name.startswith("cosyvoice_vllm") and ":" in name):
            yield name, parts
        elif name.endswith(("Stream", "Conversation", "Utterance")):  # never made by a user
            yield name, []
        elif re.split("[:.]", name)[-1] in shown:
            yield name, [part for part in parts if re.split("[@=]", part.lower())[0] in shown]


if __name__ == "__main__":
    for name, parts in promised():
        print(name, *parts)
