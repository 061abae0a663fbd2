"""Serve CosyVoice2 or CosyVoice3 over gRPC and HTTP."""

import argparse
import logging
import os
import signal
import sys
import threading
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from cosyvoice_vllm.cli import access_flags, common, environment
from cosyvoice_vllm.core.errors import ConfigurationError, EngineError
from cosyvoice_vllm.core.extras import needs_server
from cosyvoice_vllm.core.settings import Limits, Settings

_GRACE_SECONDS = 5
_EXIT_SECONDS = 30
_HTTP_PORT = 8000
_MODELS = (
    "The model folder tells the generation. For CosyVoice3, give "
    "--model-dir FunAudioLLM/Fun-CosyVoice3-0.5B-2512."
)
# A thread that wants the interpreter waits this long for it. Python's 5 ms would add up.
_SWITCH_SECONDS = 0.0005
_LIMIT_FLAGS = {
    **common.CAPACITY_FLAGS,
    "--idle-timeout SECONDS": "give up on a caller who stops reading or writing for this long "
    "(default: %(default)g)",
    "--stall-timeout SECONDS": "exit if a stage is stuck or keeps failing for this long "
    "(default: %(default)g)",
}
_ADAPTER_FLAGS = {
    "--max-adapters N": "how many LoRA adapters may be loaded (default: %(default)s)",
    "--max-adapter-rank": "(default: %(default)s)",
}


def main() -> None:
    parser = _parser()
    args = environment.parse(parser, sys.argv[1:], os.environ)
    # While the model loads there is nothing to drain, and an exception may never get out of vLLM.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    with common.command(parser.prog), suppress(KeyboardInterrupt):
        if args.check:
            _check(args)
        elif args.verify:
            _verify(args)
        else:
            _serve(args)


def _parser() -> argparse.ArgumentParser:
    parser = common.new_parser("cosyvoice-serve", __doc__)
    parser.epilog = f"{_MODELS} {environment.HELP}"
    common.add_model_flag(parser)
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--verify",
        action="store_true",
        help="compare each network with plain float32 PyTorch, print the errors, and exit",
    )
    instead.add_argument(
        "--check",
        action="store_true",
        help="examine the machine and the model, say how many streams fit, and exit",
    )
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="(default: %(default)s)")
    add("--port", type=_port, default=50000, help="0 picks a free one (default: %(default)s)")
    add(
        "--http-port",
        type=_port_or_off,
        default=argparse.SUPPRESS,
        help=f"0 picks a free one, and off serves gRPC alone (default: {_HTTP_PORT}, if free)",
    )
    add("--voice-dir", type=Path, metavar="V", help="where added voices are kept")
    add("--pronunciations", type=Path, metavar="FILE", help="one `term = respelling` a line")
    add(
        "--input-encoding",
        metavar="NAME",
        help="of that file if it is not Unicode, such as cp1252 (default: detected)",
    )
    add(
        "--trim-silence",
        action="store_true",
        help="drop the silence before the first sound, unless a request says otherwise",
    )
    add("--no-request-log", action="store_true", help="log only the requests that fail")
    access_flags.add_server_flags(parser)
    limits = parser.add_argument_group("limits")
    common.add_field_flags(limits, Limits, _LIMIT_FLAGS)
    limits.add_argument(
        "--drain-timeout",
        type=float,
        default=20.0,
        metavar="SECONDS",
        help="let open requests go on after SIGTERM for this long (default: %(default)g)",
    )
    limits.add_argument(
        "--hand-over",
        action="store_true",
        help="on SIGTERM, make clients connect anew, so that a balancer can send them elsewhere",
    )
    common.add_engine_flags(parser)
    training = parser.add_argument_group("training")
    training.add_argument(
        "--tokens-only", action="store_true", help="load neither the flow nor the vocoder"
    )
    common.add_field_flags(training, Settings, _ADAPTER_FLAGS)
    return parser


def _settings(args: argparse.Namespace) -> Settings:
    return common.engine_settings(
        args,
        voice_dir=args.voice_dir,
        pronunciations=common.read_pronunciations(args.pronunciations, args.input_encoding),
        trim_silence=args.trim_silence,
        tokens_only=args.tokens_only,
        **common.field_values(args, _ADAPTER_FLAGS),
    )


def _check(args: argparse.Namespace) -> None:
    settings = _settings(args)
    Limits(**common.field_values(args, _LIMIT_FLAGS))  # which refuses a wrong value
    with needs_server():
        from cosyvoice_vllm.engine.health.diagnosis import diagnose
    access_flags.server_access(args)
    has_fault = False
    for finding in diagnose(settings):
        print(f"{'FAULT' if finding.is_fault else 'ok':5} {finding.subject}: {finding.text}")
        has_fault |= finding.is_fault
    if has_fault:
        raise ConfigurationError("The server could not start.")


def _verify(args: argparse.Namespace) -> None:
    settings = _settings(args)
    with needs_server():
        from cosyvoice_vllm.engine.engine import Engine
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))  # an interrupted check has not passed
    try:
        with closing(Engine(settings, report=partial(print, flush=True))) as engine:
            fallbacks = engine.info().fallbacks
    except KeyboardInterrupt:
        sys.exit(130)
    if fallbacks:
        raise EngineError("A stage missed its bound. The server would start, with those fallbacks.")


def _serve(args: argparse.Namespace) -> None:
    if args.no_request_log:
        logging.getLogger("cosyvoice_vllm.requests").setLevel(logging.WARNING)
    settings = _settings(args)
    limits = Limits(**common.field_values(args, _LIMIT_FLAGS))
    with needs_server():
        from cosyvoice_vllm.engine import heap
        from cosyvoice_vllm.engine.engine import Engine
        from cosyvoice_vllm.server.listening import raise_file_limit
        from cosyvoice_vllm.server.server import Server

    def make_engine() -> Engine:
        engine = Engine(settings, limits)
        heap.freeze()
        return engine

    raise_file_limit()
    access = access_flags.server_access(args)
    if args.callers:
        signal.signal(signal.SIGHUP, lambda *_: access.reload())
    grace = 0
    http_port = getattr(args, "http_port", _HTTP_PORT)
    server = Server(
        args.host,
        args.port,
        http_port,
        needs_http="http_port" in args,
        access=access,
        idle_timeout=limits.idle_timeout,
    )
    try:
        engine = make_engine()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        sys.setswitchinterval(_SWITCH_SECONDS)
        grace = _GRACE_SECONDS
        info = engine.info()
        server.serve(engine, make_engine)
        del engine  # or unloading could not free it
        scheme = "https" if access.tls else "http"
        http = f" and {scheme}://{server.http_address}" if server.http_address else ""
        print(f"Serving on {server.address}{http} ({info.backend}, {info.device})", flush=True)
        while not server.has_dead_engine:
            time.sleep(0.25)
        _exit_soon()
        raise EngineError("The engine has died; the log above has the cause.")
    except KeyboardInterrupt:
        if args.hand_over:
            server.hand_over()
        server.drain(args.drain_timeout)
    finally:
        server.stop(grace)


def _exit_soon() -> None:
    """Set a time limit on the exit, since Python would wait for a stuck thread for ever."""
    timer = threading.Timer(_EXIT_SECONDS, os._exit, [1])
    timer.daemon = True
    timer.start()


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _port_or_off(text: str) -> int | None:
    return None if text == "off" else _port(text)


if __name__ == "__main__":
    main()
