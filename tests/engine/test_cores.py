"""How a CPU's cores are counted and shared, on made-up loads."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from cosyvoice_vllm.acoustic.model import AcousticModel
from cosyvoice_vllm.engine import cores
from cosyvoice_vllm.engine.cores import Cores
from cosyvoice_vllm.engine.hardware import GIB, Hardware
from cosyvoice_vllm.engine.health.self_check import slowness_notice
from cosyvoice_vllm.engine.health.stalls import FlowWatch, LmWatch
from cosyvoice_vllm.engine.health.watchdog import IdleWatch, Watchdog
from cosyvoice_vllm.scheduler.costs import Costs

CPU = Hardware(torch.device("cpu"), "vllm", torch.float32, torch.float32, 8 * GIB)


class Machine:
    """Eight cores and a clock, with an LM and a flow that only record their numbers of threads."""

    def __init__(self, monkeypatch):
        self.free = 8
        self.now = self.free_seconds = 0.0
        self.lm_threads = []
        self.flow_threads = []
        self.backend = SimpleNamespace(num_requests=0, use_threads=self.lm_threads.append)
        self.acoustic = object.__new__(AcousticModel)
        self.acoustic.flow = SimpleNamespace(before_step=lambda: None)
        monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
        monkeypatch.setattr(cores, "count_cores", lambda: 8)
        monkeypatch.setattr(cores, "use_threads", self.flow_threads.append)
        monkeypatch.setattr(cores.FreeCores, "_free_seconds", lambda _: self.free_seconds)
        clock = SimpleNamespace(monotonic=lambda: self.now, sleep=self.wait)
        monkeypatch.setattr(cores, "time", clock)

    def wait(self, seconds):
        self.now += seconds
        self.free_seconds += seconds * self.free

    def request(self, hardware=CPU):
        """The LM begins alone, and ends while the flow is in the middle of a batch."""

        def render():
            self.backend.num_requests = 0
            self.acoustic.flow.before_step()

        shared = Cores(hardware, self.backend, self.acoustic)
        self.backend.num_requests = 1
        shared.set_flow_busy(False)
        shared.set_flow_busy(True)
        return shared.run_flow(render)[1]


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


@pytest.mark.parametrize(
    ("free", "lm", "flow"), [(8, [8, 3], [5, 8]), (6.2, [6, 3], [5, 6]), (1.5, [3], [5, 5])]
)
def test_each_stage_borrows_the_others_cores_but_not_other_programs(machine, free, lm, flow):
    machine.free = free
    assert machine.request() == pytest.approx(sum(flow) / 2 / 5)
    assert (machine.lm_threads, machine.flow_threads) == (lm, flow)


def test_vllms_own_worker_keeps_half(machine):
    machine.request(replace(CPU, has_vllms_worker=True))
    assert (machine.lm_threads, machine.flow_threads) == ([], [4, 8])


def test_an_operators_number_of_threads_stays(machine, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert machine.request() == 1
    assert machine.lm_threads == machine.flow_threads == []


@pytest.mark.parametrize(("free", "deadline"), [(8, 60), (0.25, 240), (0, 1200)])
def test_a_stage_that_is_starved_is_stuck_only_so_much_later(machine, free, deadline):
    shared = Cores(CPU, machine.backend, None)
    machine.free = free
    watch = FlowWatch(Costs(), 60)
    stages = SimpleNamespace(
        backend=SimpleNamespace(is_dead=False),
        renderer=SimpleNamespace(watch=watch),
        lm_watch=LmWatch(Costs(), 60),
    )
    watchdog = Watchdog(stages, IdleWatch(300), None, 60)
    with watch.batch(1):
        for seconds, is_stuck in ((deadline - 1, False), (2, True)):
            machine.wait(seconds)
            assert bool(watchdog.advance(seconds, shared.sample())) == is_stuck
    assert machine.lm_threads[-1] == (8 if free == 8 else 3)


def test_a_containers_quota_limits_the_cores(monkeypatch):
    monkeypatch.setattr(cores.psutil, "cpu_count", lambda logical: 64)
    monkeypatch.setattr("os.cpu_count", lambda: 128)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(128)))
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda count: count)
    assert cores.count_cores.__wrapped__() == 64
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda count: 3)
    assert cores.count_cores.__wrapped__() == 3


@pytest.mark.parametrize(
    ("flow", "step", "changes", "cures"),
    [
        (0.9, 0.03, {}, None),
        (2.5, 0.03, {}, "a GPU, more free cores, fewer --flow-steps (now 10)."),
        (0.9, 0.06, {}, "a GPU, more free cores, --quantization int8."),
        (2.5, 0.06, {"flow_steps": 3, "packed_dtype": torch.int8}, "a GPU, more free cores."),
    ],
)
def test_a_slow_server_names_what_would_help(demo, flow, step, changes, cures):
    costs = Costs()
    costs.record(1, step)
    stages = SimpleNamespace(
        folder=demo,
        config=demo.config,
        renderer=SimpleNamespace(block_seconds=flow),
        lm_watch=LmWatch(costs, 60),
        hardware=replace(CPU, **{"packed_dtype": torch.float16, **changes}),
    )
    notice = slowness_notice(stages)
    assert notice is None if cures is None else f"What would help: {cures}" in notice
