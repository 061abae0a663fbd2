"""Lets other work of ours run in vLLM's process."""

import pkgutil
import threading


class GuestThreads:
    """vLLM mixes this into its worker, whichever that is."""

    def start_guest_thread(self, function: str, argument: str) -> None:
        target = pkgutil.resolve_name(function)
        threading.Thread(target=target, args=(argument,), name=function, daemon=True).start()
