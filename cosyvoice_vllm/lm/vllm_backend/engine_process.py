"""Hooks into vLLM's engine process, so that it runs our threads and ends when our process does."""

import os
import pkgutil
import threading
import time
from collections.abc import Callable

_POLL_SECONDS = 0.5


class WorkerExtension:
    """Adds methods that we call by RPC to vLLM's worker, whichever that is."""

    def start_guest_thread(self, function: str, argument: str) -> None:
        """Run the function of this dotted name on a new thread of vLLM's process."""
        target = pkgutil.resolve_name(function)
        threading.Thread(target=target, args=(argument,), name=function, daemon=True).start()


class EndsWithParent(str):
    """Makes a child process end with its parent, when the child unpickles this string.

    Left alone, vLLM's process would keep the GPU's memory for good. The string travels in vLLM's
    configuration, since plugins load only after a handshake that waits minutes for a dead parent.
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
