"""Authentication, shared by every transport."""

import hmac
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from cosyvoice_vllm.core.errors import AuthenticationError, PermissionDeniedError
from cosyvoice_vllm.core.keys import checked_key
from cosyvoice_vllm.server.listening import Tls
from cosyvoice_vllm.server.origins import Origins


@dataclass(frozen=True, kw_only=True)
class Access:
    """The keys, web origins and certificate that decide who may use a server."""

    api_keys: Sequence[str] = field(default=(), repr=False)
    admin_key: str | None = field(default=None, repr=False)
    origins: Origins = field(default_factory=Origins)
    tls: Tls | None = None

    def __post_init__(self) -> None:
        for key in self._keys:
            checked_key(key)

    def check(self, key: str | None, origin: str | None, host: str | None = None) -> None:
        """Refuse an ordinary call without a valid key or, if none is needed, from another site."""
        if not self.api_keys:
            self.origins.check(origin, host)
        elif key is None:
            raise AuthenticationError(
                "This server needs an API key, sent as `Authorization: Bearer KEY`."
            )
        elif not _is_among(key, self._keys):
            raise AuthenticationError("The API key is not valid.")

    def check_admin(self, key: str | None) -> None:
        """Refuse an administrative call that lacks the admin key."""
        if self.admin_key is None:
            raise PermissionDeniedError(
                "Administrative calls are off: start the server with --admin-key."
            )
        if key is None:
            raise AuthenticationError(
                "This call needs the admin key, sent as `Authorization: Bearer KEY`."
            )
        if not _is_among(key, [self.admin_key]):
            raise PermissionDeniedError("This call needs the admin key, and got another.")

    @property
    def _keys(self) -> list[str]:
        return [*self.api_keys, *([] if self.admin_key is None else [self.admin_key])]


def bearer_key(authorization: str | None) -> str | None:
    """Return the key in an Authorization header, if it holds one."""
    scheme, _, key = (authorization or "").strip().partition(" ")
    return key.strip() if key and scheme.lower() == "bearer" else None


def _is_among(key: str, keys: Iterable[str]) -> bool:
    return key.isascii() and any(hmac.compare_digest(key, known) for known in keys)
