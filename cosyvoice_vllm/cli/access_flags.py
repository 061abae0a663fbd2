"""Keys, TLS and origins: the server's flags, and those of the commands that call one."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cosyvoice_vllm.core.errors import ConfigurationError

if TYPE_CHECKING:
    from cosyvoice_vllm.server.access import Access


def add_server_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("access").add_argument
    add(
        "--api-key",
        action="append",
        default=[],
        metavar="KEY",
        help="callers must send this key. May be repeated",
    )
    add(
        "--callers",
        type=Path,
        metavar="FILE",
        help="a TOML file of teams, each with its own keys and voices. SIGHUP reads it again",
    )
    add(
        "--allow-anonymous",
        action="store_true",
        help="serve without a key although --host is not a loopback address",
    )
    add("--admin-key", metavar="KEY", help="switches the administrative calls on, for this key")
    add("--tls-cert", type=Path, metavar="FILE", help="a PEM certificate chain, for both ports")
    add("--tls-key", type=Path, metavar="FILE", help="its PEM private key")
    add(
        "--allow-origin",
        action="append",
        default=[],
        metavar="ORIGIN",
        help="lets pages from there, such as http://localhost:3000, call. May be repeated",
    )


def server_access(args: argparse.Namespace) -> "Access":
    """Return who may use the server. One that is open to other machines must say so."""
    from cosyvoice_vllm.server.access import Access
    from cosyvoice_vllm.server.listening import Tls, is_loopback
    from cosyvoice_vllm.server.origins import Origins

    if (args.tls_cert is None) != (args.tls_key is None):
        raise ConfigurationError("Give both --tls-cert and --tls-key, or neither.")
    is_local = is_loopback(args.host)
    if not (is_local or args.api_key or args.callers or args.allow_anonymous):
        raise ConfigurationError(
            f"On {args.host} without a key, whoever can reach this machine could speak, and add "
            "or delete voices. Give --api-key or --callers, or else --allow-anonymous."
        )
    return Access(
        api_keys=args.api_key,
        admin_key=args.admin_key,
        callers_file=args.callers,
        origins=Origins(args.allow_origin, is_local=is_local),
        tls=Tls(args.tls_cert, args.tls_key) if args.tls_cert else None,
    )


def add_client_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("connection to a server").add_argument
    add("--api-key", metavar="KEY", help="(default: the first in COSYVOICE_API_KEY)")
    add("--tls", action="store_true", help="use TLS, and trust the public authorities")
    add("--tls-ca", type=Path, metavar="FILE", help="use TLS, and trust these PEM certificates")


def client_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments of either client."""
    inherited = next(iter(os.environ.get("COSYVOICE_API_KEY", "").split()), None)
    return {"api_key": args.api_key or inherited, "tls": args.tls, "tls_ca": args.tls_ca}
