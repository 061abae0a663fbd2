"""Checks each gRPC call's key before any of its messages is read."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import grpc
from grpc_health.v1 import health

from cosyvoice_vllm.core.errors import CosyVoiceError
from cosyvoice_vllm.proto.status import code_of
from cosyvoice_vllm.server.access import Access, bearer_key
from cosyvoice_vllm.server.grpc import admin
from cosyvoice_vllm.server.grpc.calls import Context


class AccessInterceptor(grpc.aio.ServerInterceptor):
    def __init__(self, access: Access) -> None:
        self._access = access

    async def intercept_service(
        self, proceed: Callable[[Any], Awaitable[Any]], details: grpc.HandlerCallDetails
    ) -> Any:
        service = details.method.removeprefix("/").partition("/")[0]
        key, origin = key_and_origin(details.invocation_metadata or ())
        try:
            if service == admin.SERVICE_NAME:
                self._access.check_admin(key)
            elif service != health.SERVICE_NAME:
                self._access.check(key, origin)
        except CosyVoiceError as error:
            return _refusal(code_of(error), str(error))
        return await proceed(details)


def key_and_origin(metadata: Iterable[tuple[str, str | bytes]]) -> tuple[str | None, str | None]:
    headers = {name: str(value) for name, value in metadata}
    return bearer_key(headers.get("authorization")), headers.get("origin")


def _refusal(code: grpc.StatusCode, message: str) -> Any:
    async def refuse(requests: object, context: Context) -> None:
        await context.abort(code, message)

    return grpc.stream_stream_rpc_method_handler(refuse)
