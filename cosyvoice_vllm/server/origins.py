"""Keeps other sites' web pages away from a server that has no key."""

import ipaddress
import re
from collections.abc import Iterable

from cosyvoice_vllm.core.errors import ConfigurationError, PermissionDeniedError

_AUTHORITY = re.compile(r"(?P<name>[a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_ANY = "*"


class Origins:
    """The web origins and host names that a server answers to."""

    def __init__(self, allowed: Iterable[str] = (), *, is_local: bool = True) -> None:
        """Check the allowed origins. `is_local` says that the server listens on loopback alone."""
        self.allowed = [_canonical(origin) for origin in allowed]
        self._names = {_name_in(origin.partition("://")[2]) for origin in self.allowed} - {None}
        self._is_local = is_local

    def check(self, origin: str | None, host: str | None) -> None:
        """Refuse a request from another site. CORS alone stops no form post or WebSocket."""
        if _ANY in self.allowed:
            return
        if host is not None and self._is_local and not self._is_own(host):
            raise PermissionDeniedError(
                f"This server has no API key and does not answer to the name {host[:100]!r}. Use "
                "localhost or its IP address, or start it with --api-key or --allow-origin."
            )
        if origin is None or origin in self.allowed:
            return
        if host is None or origin not in (f"http://{host}", f"https://{host}"):
            raise PermissionDeniedError(
                f"Pages from {origin[:100]!r} may not use this server. To let them, start it with "
                "--allow-origin."
            )

    def _is_own(self, host: str) -> bool:
        """Whether a Host header names this machine. This check stops DNS rebinding."""
        if (name := _name_in(host.lower())) is None:
            return False
        return name in self._names or name.split(".")[-1] == "localhost" or _is_address(name)


def _canonical(origin: str) -> str:
    """Return the origin as a browser writes it."""
    if origin == _ANY:
        return origin
    scheme, _, authority = origin.lower().removesuffix("/").partition("://")
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*", scheme) or _name_in(authority) is None:
        raise ConfigurationError(
            f"{origin!r} is not an origin: write it like https://example.com or "
            "http://localhost:3000, without a path, or give * for all."
        )
    return f"{scheme}://{authority.removesuffix(_DEFAULT_PORTS.get(scheme, ''))}"


def _name_in(authority: str) -> str | None:
    match = _AUTHORITY.fullmatch(authority)
    return match["name"] if match else None


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        return False
    return True
