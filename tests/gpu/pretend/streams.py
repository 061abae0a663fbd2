"""Streams, events and graphs. Work is done at once, but counts as pending until it is awaited."""

import threading
import weakref
from collections import Counter
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import _disable_current_modes

counts = Counter()
_streams = weakref.WeakSet()
_local = threading.local()


class Fault(BaseException):
    """What a GPU would refuse or race on. No `except Exception` can hide it."""


class Allocation:
    """The memory of a tensor and its views. Graphs hold it only weakly, as real ones do."""

    live_bytes = 0

    def __init__(self, size):
        self.size = size
        self.graph = current().graph  # that was being captured when it was made
        self.last_write = None  # a stream, and a position in it
        Allocation.live_bytes += size

    def __del__(self):
        type(self).live_bytes -= self.size


class Stream:
    def __init__(self, device=None, priority=0):
        self.device = torch.device("cuda", 0)
        self.num_issued = 0
        self.num_done = 0
        self.graph = None  # that is being captured
        self.on_wait = []  # what becomes visible to the host at its next wait
        _streams.add(self)

    def synchronize(self):
        if self.graph:
            raise Fault("the host waits during a capture")
        counts["waits"] += 1
        self.num_done = self.num_issued
        steps = self.on_wait
        self.on_wait = []
        _run(steps)

    def issue(self, read, written):
        """Note one piece of work on these allocations."""
        self.num_issued += 1
        for allocation in (*read, *written):
            stream, position = allocation.last_write or (self, 0)
            if stream is not self and stream.num_done < position:
                raise Fault("another stream's write has not been waited for")
        for allocation in written:
            allocation.last_write = self, self.num_issued


_DEFAULT = Stream()


class Event:
    def __init__(self, enable_timing=False):
        self._is_timed = enable_timing

    def record(self):
        self._stream = current()
        self._position = self._stream.num_issued

    def elapsed_time(self, end):
        for event in (self, end):
            if not event._is_timed or event._stream.num_done < event._position:
                raise Fault("elapsed_time of an event that is not done")
        return 1.0


class Graph:
    def capture_begin(self, pool, capture_error_mode):
        if current() is _DEFAULT:
            raise Fault("a capture on the default stream")
        self.steps = []
        self.inputs = {}  # weak references to the allocations from before the capture
        self.made = []  # the same to its own, each with its data
        self.written = weakref.WeakSet()
        self._pool = pool
        pool.append(self)
        current().graph = self

    def capture_end(self):
        current().graph = None
        self.made = [(allocation, data) for allocation, data in self.made if allocation()]

    def replay(self):
        inputs = [allocation() for allocation in self.inputs.values()]
        if None in inputs:
            raise Fault("a graph uses memory that has been freed")
        current().issue(inputs, list(self.written))
        counts["replays"] += 1
        # The outputs of graphs that were captured later may lie in this one's scratch memory.
        later = self._pool[self._pool.index(self) + 1 :]
        _run([lambda: [poison(data) for graph in later for _, data in graph.made], *self.steps])


def enqueue(step, read, written):
    """Run a step on these device tensors, or record it if a graph is being captured."""
    graph = current().graph
    if graph is None:
        current().issue([t.allocation for t in read], [t.allocation for t in written])
        _run([step])
        return
    graph.steps.append(step)
    graph.written.update(tensor.allocation for tensor in written)
    for tensor in (*read, *written):
        if tensor.allocation.graph is not graph:
            graph.inputs[id(tensor.allocation)] = weakref.ref(tensor.allocation)


def poison(data):
    """Fill a CPU tensor's memory with NaN, or with -1."""
    torch.empty(0, dtype=torch.uint8, device="cpu").set_(data.untyped_storage()).fill_(255)
    return data


def current(device=None):
    return getattr(_local, "stream", _DEFAULT)


def set_stream(stream):
    _local.stream = stream


@contextmanager
def on_stream(stream):
    before = current()
    set_stream(stream or before)
    try:
        yield
    finally:
        set_stream(before)


def synchronize(device=None):
    for stream in list(_streams):
        stream.synchronize()


def reset():
    """Forget what an earlier test has left pending."""
    counts.clear()
    _streams.clear()
    _DEFAULT.__init__()
    set_stream(_DEFAULT)


def _run(steps):
    with _disable_current_modes(), torch.inference_mode():
        for step in steps:
            step()
