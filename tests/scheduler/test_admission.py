"""The policy for overload, on a fake clock."""

from contextlib import suppress

import pytest

from cosyvoice_vllm import ConfigurationError, OverloadedError
from cosyvoice_vllm.core.caller import Caller
from cosyvoice_vllm.core.settings import LEAST_GPU_QUEUE, LEAST_QUEUE, Limits
from cosyvoice_vllm.scheduler.admission import Admission
from tests.scheduler.simulation import GRID, H100, warmed_up


def offer(simulation, count, **options):
    streams = []
    for _ in range(count):
        with suppress(OverloadedError):
            streams.append(simulation.open(**options))
    return streams


@pytest.mark.parametrize(
    ("most", "max_streams", "speeds"),
    [
        (20, None, {"block_seconds": 0.05}),
        (5, None, {"block_seconds": 0.2, "token_seconds": 0.015}),
        (8, None, {"token_seconds": 0.008, "row_seconds": 0.005}),
        (24, None, {"num_pages": 15, "token_seconds": 0.01}),
        (16, 4, {"token_seconds": 0.01}),
        (5, None, {"block_seconds": 0.19, "token_seconds": 0.01, "jitter": 0.4}),
        (250, None, {"block_seconds": 0.0035, "token_seconds": 0.004, "jitter": 0.3}),
        (160, None, {"num_pages": 125, "block_seconds": 0.005, "token_seconds": 0.006}),
        (3, None, {"block_seconds": 0.3, "token_seconds": 0.012, "jitter": 0.2}),
        (280, None, {**H100, "jitter": 0.2}),
    ],
    ids=[
        *("flow", "slow flow", "lm", "pages", "flag", "uneven flow", "gpu", "gpu and pages"),
        *("slower flow", "shared gpu"),
    ],
)
def test_at_three_times_capacity_the_excess_is_refused_and_nobody_underruns(
    most, max_streams, speeds
):
    """`most` is the number of listeners that would use up the scarcest thing."""
    simulation = warmed_up(Limits(max_streams=max_streams, max_queue=0), **speeds)
    start = simulation.now
    while simulation.now < start + 40:  # a listener asks for 8 s of speech every 8 s
        due = int((simulation.now - start) * 3 * most / 8) - simulation.num_offered + 2
        offer(simulation, due)
        simulation.run(0.05)
    simulation.run()
    served = simulation.streams.values()
    assert 0.15 < len(served) / simulation.num_offered < 0.4
    assert sum(stream.num_underruns for stream in served) == 0


def test_a_burst_waits_by_default_and_only_its_excess_is_refused():
    simulation = warmed_up(Limits(), block_seconds=2)
    streams = offer(simulation, 100, length=25)
    assert len(streams) == 1 + LEAST_QUEUE
    simulation.run()
    assert all(stream.finished_at for stream in streams)


def test_the_default_queue_grows_with_capacity():
    assert len(offer(warmed_up(Limits(max_streams=20), token_seconds=0.001), 256)) == 20 + 4 * 20


def test_a_gpu_takes_256_callers_at_once_whatever_it_has_measured():
    simulation = warmed_up(Limits(), num_pages=130, block_seconds=1)
    simulation.scheduler.admission = Admission(GRID, 256, Limits(), LEAST_GPU_QUEUE)
    assert len(offer(simulation, 256)) == 256


def test_batch_work_and_later_segments_are_never_refused():
    simulation = warmed_up(Limits(max_streams=1, max_queue=0))
    first = simulation.open()
    simulation.run(0.1)
    with pytest.raises(OverloadedError, match="1 live streams at once, and 0 more"):
        simulation.open()
    later = simulation.open(listener=first.job.listener)
    assert len(offer(simulation, 50, length=25, live=False, streaming=False)) == 50
    simulation.run()
    assert later.seconds_sent == pytest.approx(8)


def test_a_later_segment_does_not_wait_behind_new_streams():
    simulation = warmed_up(Limits(max_streams=1))
    first = simulation.open()
    simulation.run(0.5)
    new, later = simulation.open(), simulation.open(listener=first.job.listener)
    simulation.run()
    assert later.admitted_at < first.finished_at < later.finished_at <= new.admitted_at


def test_a_stream_that_has_stalled_gives_up_its_place_when_its_audio_runs_out():
    simulation = warmed_up(Limits(max_streams=1, max_queue=0))
    stalled = simulation.open()
    simulation.run(0.2)
    stalled.job.is_waiting_for_text = True
    assert not offer(simulation, 1)
    simulation.run(5)
    assert offer(simulation, 1)


def test_the_tenth_request_gets_the_chunks_of_the_first():
    simulation, chunks = warmed_up(Limits()), []
    for _ in range(10):
        stream = simulation.open(length=40)
        simulation.run()
        chunks.append([(work.end_block, work.is_last) for work in stream.runs])
    assert chunks == [[(4, False), (6, True)]] * 10


@pytest.mark.parametrize(
    "bad", [{"max_streams": 0}, {"max_queue": -1}, {"idle_timeout": float("nan")}]
)
def test_unusable_limits_are_named(bad):
    with pytest.raises(ConfigurationError, match=next(iter(bad))):
        Limits(**bad)


NORTH, SOUTH = Caller("north"), Caller("south")


@pytest.mark.parametrize("capacity", [1, 4])
@pytest.mark.parametrize("live", [True, False])
def test_beside_a_caller_at_three_times_capacity_another_gets_the_next_free_place(capacity, live):
    speeds = {} if live else {"block_seconds": 1 / capacity - 0.02}
    simulation = warmed_up(Limits(max_streams=capacity), **speeds)
    crowd = offer(simulation, 3 * capacity, caller=NORTH, live=live)
    simulation.run(0.2)
    asked_at = simulation.now
    other = simulation.open(caller=SOUTH, live=live)
    simulation.run()
    assert other.admitted_at == min(
        s.admitted_at for s in (other, *crowd) if s.admitted_at >= asked_at
    )
    assert other.admitted_at < max(stream.admitted_at for stream in crowd)


def test_a_queue_that_one_caller_has_filled_still_takes_anothers_share():
    simulation = warmed_up(Limits(max_streams=2, max_queue=6))
    assert len(offer(simulation, 20, caller=NORTH)) == 8
    assert len(offer(simulation, 20, caller=SOUTH)) == 3
    assert not offer(simulation, 1, caller=NORTH)


@pytest.mark.parametrize("live", [True, False])
def test_a_callers_own_limit_holds_it_back_and_nobody_else(live):
    simulation = warmed_up(Limits(max_streams=4))
    first, second = offer(simulation, 2, caller=Caller("north", max_streams=1), live=live)
    other = simulation.open(caller=SOUTH, live=live)
    simulation.run()
    assert first.admitted_at == other.admitted_at < first.finished_at <= second.admitted_at


def test_without_a_queue_a_caller_is_refused_at_its_own_limit():
    simulation = warmed_up(Limits(max_streams=4, max_queue=0))
    assert len(offer(simulation, 4, caller=Caller("north", max_streams=1))) == 1
    assert len(offer(simulation, 4, caller=SOUTH)) == 3
