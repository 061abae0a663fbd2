"""First chunks and batch sizes under load, on a fake clock."""

import pytest

from cosyvoice_vllm.scheduler.pacing import OVERLAPPED
from tests.scheduler.simulation import H100, warmed_up


def test_sharing_a_fast_gpu_does_not_put_the_first_chunk_off_by_a_block():
    simulation = warmed_up(**H100)
    for _ in range(60):
        simulation.open(length=600)
        simulation.run(0.1)
    assert simulation.scheduler.num_jobs > 16
    assert simulation.scheduler.tokens_awaited(simulation.open().job) == 16


@pytest.mark.parametrize("num_pages", [125, 350])
def test_streams_are_still_streamed_when_the_gpu_is_saturated(num_pages):
    streams = warmed_up(**{**H100, "num_pages": num_pages}).serve_clients(64, 10)
    for stream in streams:
        assert stream.first_audio < 0.7 * (stream.finished_at - stream.job.listener.opened_at)
        assert stream.num_underruns == 0


def test_only_an_lm_that_overlaps_with_the_flow_is_slowed_and_nobody_runs_dry():
    overlapped = warmed_up(**{**H100, "takes_turns": False}, pacing=OVERLAPPED)
    assert not any(stream.num_underruns for stream in overlapped.serve_clients(32, 5))
    in_turns = warmed_up(**H100)
    for simulation in (overlapped, in_turns):
        for _ in range(32):
            simulation.open(length=900)
        simulation.run(0.2)
    assert 0 < overlapped.scheduler.token_seconds() <= OVERLAPPED.slowest_token
    assert in_turns.scheduler.token_seconds() == 0


def test_first_chunks_wait_rather_than_take_the_pages_that_playing_streams_need():
    simulation = warmed_up(**H100)
    streams = simulation.serve_clients(128, 10)
    past_prompt = (
        work.end_block - len(work.past_pages) for stream in streams for work in stream.runs
    )
    assert sum(past_prompt) < 1.01 * 9 * len(streams)  # next to nothing is computed twice
    assert sum(stream.num_underruns for stream in streams) == 0


def test_pages_of_segments_that_wait_for_text_do_not_hold_first_chunks_back():
    simulation = warmed_up(num_pages=3 + 6, token_seconds=0.01)
    for _ in range(5):
        stalled = simulation.open()
        while not stalled.runs:
            simulation.run(0.01)
        stalled.job.is_waiting_for_text = True
    simulation.run(1)
    simulation.open(length=400)
    simulation.run(0.25)
    new = simulation.open()
    simulation.run(0.3)
    assert [work.end_block for work in new.runs] == [4]


def test_a_stream_that_is_nearly_late_shares_its_batch_where_that_costs_little():
    simulation = warmed_up(**H100)
    simulation.serve_clients(4, 3)
    streams = [simulation.open(length=900) for _ in range(4)]
    while not all(stream.runs for stream in streams):
        simulation.run(0.005)
    scheduler = simulation.scheduler
    for stream in streams:
        stream.job.num_tokens = 200
        stream.job.listener.runs_dry_at = simulation.now + 1.2 * scheduler.costs.seconds(1)
    assert len(scheduler.plan().work) > 1


def test_a_stream_that_is_nearly_late_runs_alone_where_others_would_make_it_late():
    simulation = warmed_up(block_seconds=0.1)
    tight, loose = streams = [simulation.open(length=900) for _ in range(2)]
    while not all(stream.runs for stream in streams):
        simulation.run(0.005)
    for stream, slack in ((tight, 0.2), (loose, 0.6)):
        stream.job.num_tokens = 400
        stream.job.listener.runs_dry_at = simulation.now + slack
    assert [work.job for work in simulation.scheduler.plan().work] == [tight.job]


@pytest.mark.parametrize("slack", [0.7, 1.0])
def test_a_batch_on_a_slow_device_ends_in_time_at_twice_its_estimate(slack):
    simulation = warmed_up(batch_seconds=0, block_seconds=0.2)
    stream = simulation.open(length=900)
    while not stream.runs:
        simulation.run(0.005)
    stream.job.num_tokens, stream.job.is_complete = 900, True
    stream.job.listener.runs_dry_at = simulation.now + slack
    (work,) = simulation.scheduler.plan().work
    assert work.num_blocks == int(slack / (2 * 0.2))


@pytest.mark.parametrize(("block_seconds", "end_block"), [(0.1, 4), (0.4, 5), (2, 4)])
def test_a_first_chunk_takes_a_second_block_only_if_that_prevents_a_gap(block_seconds, end_block):
    simulation = warmed_up(block_seconds=block_seconds)
    stream = simulation.open()
    simulation.run()
    assert stream.runs[0].end_block == end_block
    assert stream.num_underruns == 0 or block_seconds > 1


@pytest.mark.parametrize(("per_second", "is_held"), [(100, False), (20, True), (12, True)])
def test_a_first_chunk_waits_for_slow_text_rather_than_stutter(per_second, is_held):
    simulation = warmed_up(**H100)
    stream = simulation.open()
    stream.job.text_pace.interval = interval = 1 / (3 * per_second)
    simulation.run()
    assert (stream.first_audio > 16 * interval + 0.06) == is_held
    assert stream.num_underruns == 0


def test_without_pages_a_tight_stream_gets_one_block_and_then_the_rest():
    simulation = warmed_up(num_pages=4, block_seconds=0.1, token_seconds=0.001)
    stream = simulation.open()
    simulation.run()
    assert [(work.end_block, len(work.new_pages)) for work in stream.runs[:2]] == [(4, 1), (5, 0)]
    assert [work.is_last for work in stream.runs] == [False, False, True]
    assert stream.num_underruns == 0


@pytest.mark.parametrize("num_others", [0, 16])
def test_a_change_of_voice_leaves_no_gap(num_others):
    simulation = warmed_up(**H100)
    for _ in range(num_others):
        simulation.open(length=1000)
    turns = [simulation.open(length=30)]
    for voice in "bcdb":  # as the pipeline does, each begins when the last has its tokens
        while not turns[-1].job.is_complete:
            simulation.run(0.005)
        turns.append(simulation.open(length=30, voice=voice, listener=turns[0].job.listener))
    simulation.run()
    assert [turn.num_underruns for turn in turns] == [0] * 5
    assert all(turn.finished_at for turn in turns)


def test_a_flow_slower_than_real_time_does_not_hold_its_first_chunk_back():
    simulation = warmed_up(token_seconds=0.02, block_seconds=2)
    stream = simulation.open()
    simulation.run()
    assert stream.first_audio < 16 * 0.02 + 2 + 0.1
