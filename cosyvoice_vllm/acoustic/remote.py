"""Runs the flow and the vocoder in another process of ours, behind a private socket.

Two CUDA contexts take turns on a GPU, and two streams of one context overlap. So the networks run
on a thread in the LM's process. All that they need is packed here, which leaves that process's
interpreter only the copies and the launches.
"""

import logging
import pickle
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from cosyvoice_vllm.acoustic.batching import Batcher
from cosyvoice_vllm.acoustic.model import AcousticModel
from cosyvoice_vllm.acoustic.runners import Chain, ChainResult
from cosyvoice_vllm.core.errors import CosyVoiceError, EngineError

_log = logging.getLogger(__name__)
_SIZE = struct.Struct("Q")
_SMALL_BYTES = 1 << 18
_CONNECT_SECONDS = 120


class RemoteModel(Batcher):
    """Stands in for an `AcousticModel` in another process. Batches are packed on this side."""

    def __init__(
        self,
        start_thread: Callable[[Callable[[str], None], str], None],
        load: Callable[[], AcousticModel],
    ) -> None:
        """Call `load` in the other process, in which `start_thread` runs a function for us."""
        # Only this user can enter the folder. It is not under TMPDIR, which may be too long.
        with (
            TemporaryDirectory(prefix="cosyvoice-", dir="/tmp") as private,
            socket.socket(socket.AF_UNIX) as listener,
        ):
            path = str(Path(private) / "acoustic")
            listener.bind(path)
            listener.listen(1)
            listener.settimeout(_CONNECT_SECONDS)
            start_thread(serve, path)
            self._socket = listener.accept()[0]
        self.config, self.spec = self._call("load", load)

    def start(self, num_pages: int) -> None:
        """Have the other process allocate the flow cache and capture its graphs, and wait."""
        self._call("start", num_pages)

    def run(self, chain: Chain) -> ChainResult:
        """Send a packed batch to the other process, and wait for its result."""
        return self._call("run_queued", chain)

    def close(self) -> None:
        """Close the socket, which also ends a call that is under way."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            _send(self._socket, (method, arguments))
            result = _receive(self._socket)
        except OSError as error:
            raise EngineError("The process that it runs in has died.") from error
        if isinstance(result, Exception):
            raise result
        return result


def serve(path: str) -> None:
    """Answer one `RemoteModel` until it closes."""
    with socket.socket(socket.AF_UNIX) as connection, suppress(OSError):
        connection.connect(path)
        model = None
        while True:
            method, arguments = _receive(connection)
            result: object
            try:
                if method == "load":
                    model = arguments[0]()
                    result = model.config, model.spec
                else:
                    result = getattr(model, method)(*arguments)
            except CosyVoiceError as error:
                result = error
            except Exception as error:
                _log.exception("The flow or the vocoder failed")
                result = EngineError(f"{type(error).__name__}: {error}")
            _send(connection, result)


def _send(connection: socket.socket, message: object) -> None:
    """Send a message. Large arrays follow the pickle as they are, and so are never copied."""
    large: list[memoryview] = []

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes > _SMALL_BYTES:
            large.append(raw)
        return raw.nbytes <= _SMALL_BYTES

    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL, buffer_callback=is_small)
    head = pickle.dumps((data, [raw.nbytes for raw in large]))
    connection.sendall(_SIZE.pack(len(head)) + head)
    for raw in large:
        connection.sendall(raw)


def _receive(connection: socket.socket) -> Any:
    (size,) = _SIZE.unpack(_read(connection, _SIZE.size))
    data, sizes = pickle.loads(_read(connection, size))
    return pickle.loads(data, buffers=[_read(connection, size) for size in sizes])


def _read(connection: socket.socket, size: int) -> memoryview:
    """Read in one system call. `multiprocessing` would wait for the GIL after every 200 kB."""
    data = np.empty(size, np.uint8).data
    done = 0
    while done < size:
        count = connection.recv_into(data[done:], 0, socket.MSG_WAITALL)
        if not count:
            raise ConnectionResetError
        done += count
    return data
