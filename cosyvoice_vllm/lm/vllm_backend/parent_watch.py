"""Ends vLLM's process when ours is killed. Left alone, it would keep the GPU's memory for good."""

import os
import threading
import time
from collections.abc import Callable

_POLL_SECONDS = 0.5


class EndsWithParent(str):
    """A string whose unpickling in a child process makes that child end with its parent.

    It travels in vLLM's configuration.

    Plugins load too late for this: only after a handshake that waits minutes for a dead parent.
    """

    def __reduce__(self) -> tuple[Callable[[str, int], str], tuple[str, int]]:
        return _arrive, (str(self), os.getpid())


def _arrive(text: str, sender: int) -> str:
    if os.getpid() == sender:
        return EndsWithParent(text)
    threading.Thread(target=_exit_after, args=(sender,), name="parent-watch", daemon=True).start()
    return text


def _exit_after(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)
