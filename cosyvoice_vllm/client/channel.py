"""How both clients reach a server, with or without TLS."""

import os
from pathlib import Path
from typing import Any

import grpc

from cosyvoice_vllm.client.messages import DEFAULT_ADDRESS, make_request
from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.core.keys import checked_key
from cosyvoice_vllm.proto import tts_pb2, tts_pb2_grpc
from cosyvoice_vllm.proto.records import MAX_MESSAGE_BYTES

FilePath = str | os.PathLike[str]

_OPTIONS = [("grpc.max_receive_message_length", MAX_MESSAGE_BYTES)]
_REQUEST_TYPES = {
    method.name: getattr(tts_pb2, method.input_type.name)
    for service in tts_pb2.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


class BaseClient:
    """A client's channel, its stubs, and the arguments that go with every call."""

    _grpc: Any  # the module grpc or grpc.aio

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        timeout: float | None = None,
        api_key: str | None = None,
        tls: bool = False,
        tls_ca: FilePath | None = None,
    ) -> None:
        self._address = address
        self._arguments: dict[str, Any] = {"timeout": timeout, "metadata": None}
        if api_key is not None:
            self._arguments["metadata"] = [("authorization", f"Bearer {checked_key(api_key)}")]
        if tls or tls_ca is not None:
            trusted = None if tls_ca is None else _read_certificates(Path(tls_ca))
            credentials = grpc.ssl_channel_credentials(trusted)
            self._channel = self._grpc.secure_channel(address, credentials, _OPTIONS)
        else:
            self._channel = self._grpc.insecure_channel(address, _OPTIONS)
        self._stub = tts_pb2_grpc.TextToSpeechStub(self._channel)
        self._admin = tts_pb2_grpc.AdminStub(self._channel)

    def _start(self, method: str, **fields: Any) -> Any:
        """Call the method that tts.proto names so, with a request that has these fields."""
        stub = self._stub if hasattr(self._stub, method) else self._admin
        request = make_request(_REQUEST_TYPES[method], **fields)
        return getattr(stub, method)(request, **self._arguments)


def _read_certificates(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ConfigurationError(f"{path} cannot be read: {error.strerror}.") from error
    if b"-----BEGIN CERTIFICATE-----" not in data:
        raise ConfigurationError(f"{path} holds no certificate in PEM.")
    return data
