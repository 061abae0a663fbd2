"""Client processes. One alone could not read all that a GPU sends, and would be the limit."""

import asyncio
import itertools
import multiprocessing
import os
import signal
import time
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any, Self

from cosyvoice_vllm.client import AsyncClient
from cosyvoice_vllm.core.errors import CosyVoiceError, UnavailableError
from cosyvoice_vllm.tools.bench.trial import Request, Trial, run_trial

_CORES_PER_PROCESS = 4
_MOST_PROCESSES = 8


def default_processes() -> int:
    return min(max(1, (os.cpu_count() or 1) // _CORES_PER_PROCESS), _MOST_PROCESSES)


class Callers:
    """Hands requests to the processes in turn. Each times its own, by the machine's one clock."""

    def __init__(self, address: str, connection: Mapping[str, Any], num_processes: int) -> None:
        """Prepare to call `address`. `connection` holds further arguments for `AsyncClient`."""
        self._arguments = (address, connection)
        self._num_processes = num_processes
        self._pipes: list[Connection] = []
        self._pending: dict[int, asyncio.Future[Trial]] = {}
        self._numbers = itertools.count()
        self._cpu_seconds: dict[Connection, float] = {}

    async def __aenter__(self) -> Self:
        context = multiprocessing.get_context("spawn")
        for _ in range(self._num_processes):
            ours, theirs = context.Pipe()
            context.Process(target=_call, args=(theirs, *self._arguments), daemon=True).start()
            theirs.close()
            self._pipes.append(ours)
        for pipe in self._pipes:
            self._cpu_seconds[pipe] = await asyncio.to_thread(pipe.recv)
            asyncio.get_running_loop().add_reader(pipe, self._receive, pipe)
        return self

    async def __aexit__(self, *error: object) -> None:
        """Close the pipes, which ends the processes."""
        for pipe in self._pipes:
            asyncio.get_running_loop().remove_reader(pipe)
            pipe.close()

    @property
    def cpu_seconds(self) -> float:
        """What a process has used so far, on average."""
        return sum(self._cpu_seconds.values()) / self._num_processes

    async def run(self, request: Request) -> Trial:
        number = next(self._numbers)
        self._pipes[number % self._num_processes].send((number, request))
        self._pending[number] = asyncio.get_running_loop().create_future()
        try:
            return await self._pending[number]
        finally:
            del self._pending[number]

    def _receive(self, pipe: Connection) -> None:
        try:
            number, outcome, self._cpu_seconds[pipe] = pipe.recv()
            numbers = [number]
        except (EOFError, OSError):
            asyncio.get_running_loop().remove_reader(pipe)
            numbers = list(self._pending)
            outcome = UnavailableError("A client process has died.")
        for future in map(self._pending.get, numbers):
            if future is not None and not future.done():
                if isinstance(outcome, Trial):
                    future.set_result(outcome)
                else:
                    future.set_exception(outcome)


def _call(pipe: Connection, address: str, connection: Mapping[str, Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports it

    async def answer(client: AsyncClient, number: int, request: Request) -> None:
        outcome: Trial | CosyVoiceError
        try:
            outcome = await run_trial(lambda: request.send(client))
        except CosyVoiceError as error:
            outcome = error
        pipe.send((number, outcome, time.process_time()))

    async def serve() -> None:
        is_readable = asyncio.Event()
        asyncio.get_running_loop().add_reader(pipe, is_readable.set)
        async with AsyncClient(address, **connection) as client, asyncio.TaskGroup() as group:
            pipe.send(time.process_time())
            while await is_readable.wait():
                is_readable.clear()
                while pipe.poll():
                    group.create_task(answer(client, *pipe.recv()))

    try:
        asyncio.run(serve())
    except* (EOFError, OSError):  # the parent has closed the pipe
        pass
