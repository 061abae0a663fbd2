"""The threads that normalise text, and whose text goes first.

Text work is pure Python. While it runs, every other thread waits for the interpreter after each
tensor operation, so a long text would slow all streams even from a thread of its own.
"""

import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

from cosyvoice_vllm.core.options import Priority
from cosyvoice_vllm.core.token_bucket import TokenBucket

_P = ParamSpec("_P")
_T = TypeVar("_T")

_NUM_THREADS = 4
# A live request's allowance of CPU time. A minute of ordinary speech takes about 0.02 s.
_MOST_CREDIT_SECONDS = 0.2
_CREDIT_PER_SECOND = 0.02
_REST_FACTOR = 9  # so that background work leaves listeners nine tenths of the interpreter


class TextThreads(ThreadPoolExecutor):
    """The thread pool for text work, with a throttled background thread beside it.

    What is submitted directly runs at once. A request's text goes through a `lane`.
    """

    def __init__(self) -> None:
        super().__init__(_NUM_THREADS, "cosyvoice-text")
        self.has_listeners = False  # whether any live request is open
        self._background = ThreadPoolExecutor(1, "cosyvoice-background-text")
        self._rests_until = 0.0

    def lane(self, priority: Priority | str) -> Executor:
        """An executor for one request, which must submit one piece of work at a time."""
        return _Lane(self, priority == Priority.LIVE)

    def submit_behind(self, work: Callable[[], _T]) -> Future[_T]:
        """Run work on the background thread, which mostly rests while there are listeners."""
        return self._background.submit(self._run_rested, work)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the background thread, and then the pool."""
        self._background.shutdown(wait, cancel_futures=cancel_futures)
        super().shutdown(wait, cancel_futures=cancel_futures)

    def _run_rested(self, work: Callable[[], _T]) -> _T:
        if self.has_listeners:
            time.sleep(max(0.0, self._rests_until - time.monotonic()))
        began = time.thread_time()
        try:
            return work()
        finally:
            self._rests_until = time.monotonic() + _REST_FACTOR * (time.thread_time() - began)


class _Lane(Executor):
    """Sends a request's work to the background if it is batch work, or has used up its credit."""

    def __init__(self, threads: TextThreads, is_live: bool) -> None:
        self._threads = threads
        self._is_live = is_live
        self._credit = TokenBucket(_CREDIT_PER_SECOND, _MOST_CREDIT_SECONDS, time.monotonic)

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        """Run a function in the pool, on the request's credit, or else in the background."""
        work = partial(fn, *args, **kwargs)
        if self._is_live and self._credit.balance > 0:
            return self._threads.submit(self._run_charged, work)
        return self._threads.submit_behind(work)

    def _run_charged(self, work: Callable[[], _T]) -> _T:
        began = time.thread_time()
        try:
            return work()
        finally:
            self._credit.take(time.thread_time() - began)
