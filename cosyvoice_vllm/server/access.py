"""Decides, for every transport, which caller a request comes from."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cosyvoice_vllm.core.caller import ADMIN_CALLER, DEFAULT_CALLER, Caller
from cosyvoice_vllm.core.errors import (
    AuthenticationError,
    ConfigurationError,
    PermissionDeniedError,
)
from cosyvoice_vllm.core.keys import checked_key
from cosyvoice_vllm.server.callers import read_callers
from cosyvoice_vllm.server.listening import Tls
from cosyvoice_vllm.server.origins import Origins

_log = logging.getLogger(__name__)
_TRACE_HEADERS = ("x-request-id", "traceparent")
_MAX_TRACE_CHARACTERS = 128  # of each header

# Returns a connection's caller as the callers file now describes it. It raises AuthenticationError
# once the key has been withdrawn, so that a conversation cannot outlive its key.
Identify = Callable[[], Caller]


class Access:
    """The keys, web origins and certificate that decide who may use a server."""

    def __init__(
        self,
        *,
        api_keys: Sequence[str] = (),
        admin_key: str | None = None,
        callers_file: Path | None = None,
        origins: Origins | None = None,
        tls: Tls | None = None,
    ) -> None:
        self.needs_key = bool(api_keys or callers_file)
        self.has_admin = admin_key is not None
        self.callers_file = callers_file
        self.origins = origins or Origins()
        self.tls = tls
        self._operators = {checked_key(key): DEFAULT_CALLER for key in api_keys}
        if admin_key is not None:
            self._operators[checked_key(admin_key)] = ADMIN_CALLER
        self._callers = self._read_callers()

    def reload(self) -> None:
        """Read the callers file again. A bad one is logged, and the old one stays in force."""
        try:
            self._callers = self._read_callers()
        except ConfigurationError as error:
            _log.error("The callers stay as they were. %s", error)
        else:
            _log.info("Read the callers from %s", self.callers_file)

    def admit(self, headers: Mapping[str, str], key: str | None = None) -> Identify:
        """Check an ordinary request by its headers, or by a `key` that came in another way.

        Where no key is needed, it refuses pages of other sites instead.
        """
        key = bearer_key(headers.get("authorization")) or key
        if not self.needs_key:
            self.origins.check(headers.get("origin"), headers.get("host"))
        is_secret = self.caller_of(key) == ADMIN_CALLER or self.needs_key
        trace = _trace_in(headers, key if is_secret else None)
        return lambda: replace(self.caller_of(key), trace=trace)

    def caller_of(self, key: str | None) -> Caller:
        """Return the caller that holds a key, or raise AuthenticationError."""
        caller = None if key is None else self._callers.get(_digest(key))
        if caller is not None or not self.needs_key:
            return caller or DEFAULT_CALLER
        if key is None:
            raise AuthenticationError(
                "This server needs an API key, sent as `Authorization: Bearer KEY`."
            )
        raise AuthenticationError("The API key is not valid.")

    def check_admin(self, key: str | None) -> None:
        """Refuse an administrative call that lacks the admin key."""
        if not self.has_admin:
            raise PermissionDeniedError(
                "Administrative calls are off: start the server with --admin-key."
            )
        if key is None:
            raise AuthenticationError(
                "This call needs the admin key, sent as `Authorization: Bearer KEY`."
            )
        if self._callers.get(_digest(key)) != ADMIN_CALLER:
            raise PermissionDeniedError("This call needs the admin key, and got another.")

    def _read_callers(self) -> dict[bytes, Caller]:
        named = read_callers(self.callers_file, self._operators) if self.callers_file else {}
        return {_digest(key): caller for key, caller in (named | self._operators).items()}


def bearer_key(authorization: str | None) -> str | None:
    """Return the key in an Authorization header, if it holds one."""
    scheme, _, key = (authorization or "").strip().partition(" ")
    return key.strip() if key and scheme.lower() == "bearer" else None


def _digest(key: str) -> bytes:
    """Return the hash by which a key is looked up, so that the time taken betrays nothing."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()


def _trace_in(headers: Mapping[str, str], key: str | None) -> str:
    """Return the request's own ids, for the log. One that a proxy built from the key loses it."""
    values = [headers[name] for name in _TRACE_HEADERS if name in headers]
    if key:
        values = [value.replace(key, "[key]") for value in values]
    return " ".join(value[:_MAX_TRACE_CHARACTERS] for value in values)
