"""Gives both ports what they need to listen: an address, a certificate and file descriptors."""

import ipaddress
import resource
import socket
import ssl
from pathlib import Path
from typing import NoReturn

import grpc

from cosyvoice_vllm.core.errors import ConfigurationError

_OWN_FILES = 256  # for the model, vLLM's sockets, voices and uploads
_MAX_CONNECTIONS = 16_384
_MIN_CONNECTIONS = 32


class CannotListenError(ConfigurationError):
    """A port could not be bound."""

    def __init__(self, host: str, port: int) -> None:
        super().__init__(
            f"Cannot listen on {address_of(host, port)}: the port is taken, or the address is not "
            "this machine's."
        )


class Tls:
    """A certificate and its key, read at once so that a mistake shows before anything listens."""

    def __init__(self, cert: Path, key: Path) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            pair = key.read_bytes(), cert.read_bytes()
            self.context.load_cert_chain(cert, key, _refuse_password)
        except ssl.SSLError as error:
            raise ConfigurationError(
                f"{cert} and {key} are not a certificate and its private key, in PEM."
            ) from error
        except OSError as error:
            raise ConfigurationError(
                f"{error.filename} cannot be read: {error.strerror}."
            ) from error
        self.credentials = grpc.ssl_server_credentials([pair])


def address_of(host: str, port: int) -> str:
    """Return `host:port`, with an IPv6 address in brackets."""
    host = host.strip("[]")
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach a server that listens there."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return False
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)


def raise_file_limit() -> None:
    """Raise the limit on open files, usually 1,024, as far as the ports can use and is allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OWN_FILES + 2 * _MAX_CONNECTIONS
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))


def connections_per_port() -> int:
    """How many connections each of the two ports may hold under the limit on open files."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(_MIN_CONNECTIONS, min((soft - _OWN_FILES) // 2, _MAX_CONNECTIONS))


def _refuse_password() -> NoReturn:
    raise ConfigurationError("The TLS key is encrypted; give one that needs no password.")
