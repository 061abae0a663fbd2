from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cosyvoice_vllm.scheduler.costs import Costs
from cosyvoice_vllm.scheduler.pages import PagePool
from tests.scheduler.simulation import Simulation


def prompt_runs(simulation):
    return [work.prompt.key for batch in simulation.batches for work in batch if work.prompt]


def test_the_first_block_runs_with_16_tokens_and_the_last_run_takes_no_pages():
    simulation = Simulation(token_seconds=0.002)
    stream = simulation.open()
    assert simulation.scheduler.tokens_awaited(stream.job) == 16
    simulation.run()
    first, *_, last = stream.runs
    assert (len(first.past_pages), first.end_block) == (3, 4)
    assert (last.end_block, last.new_pages, last.is_last) == (12, [], True)
    assert len(stream.runs) <= 3
    assert stream.num_underruns == 0


def test_a_first_chunk_too_short_to_play_waits_for_the_next_block():
    simulation = Simulation()
    stream = simulation.open(prompt=98)
    simulation.run()
    assert stream.runs[0].end_block == 5


@pytest.mark.parametrize(("interval", "is_delayed"), [(0.005, False), (0.03, True), (0.05, False)])
def test_a_first_chunk_waits_only_if_that_prevents_a_gap(interval, is_delayed):
    simulation = Simulation(token_seconds=interval)
    stream = simulation.open()
    simulation.run()
    assert (stream.first_audio > 16 * interval + 0.05) == is_delayed
    assert stream.num_underruns == 0 or interval > 0.04


def test_a_voice_is_computed_once_for_all_its_streams():
    simulation = Simulation()
    streams = [simulation.open(voice=voice) for voice in "aaab"]
    simulation.run()
    simulation.open(voice="a")
    simulation.run()
    assert sorted(prompt_runs(simulation)) == ["a", "b"]
    assert streams[0].runs[0].past_pages == streams[1].runs[0].past_pages
    assert any(len(batch) == 4 for batch in simulation.batches)


def test_idle_voices_are_evicted_least_recently_used_first():
    pool = PagePool(7)
    for key in "abca":
        prompt = pool.share(key, 2)
        prompt.is_computed = True
        pool.unshare(prompt)
    in_use = pool.share("b", 2)
    assert len(pool.take(3)) == 3
    assert [pool.has_prompt(key) for key in "abc"] == [True, True, False]
    assert not set(pool.take(9)) & set(in_use.pages)


def test_listeners_never_run_dry_beside_a_flood_of_batch_requests():
    simulation = Simulation()
    flood = [simulation.open(live=False, streaming=False) for _ in range(400)]
    listeners = []
    for _ in range(60):
        listeners.append(simulation.open())
        simulation.run(0.05)
    simulation.run()
    assert sum(stream.num_underruns for stream in listeners) == 0
    assert max(stream.first_audio for stream in listeners) < 0.5
    assert all(len(stream.runs) == 1 and not stream.runs[0].past_pages for stream in flood)
    assert min(stream.finished_at for stream in flood) < listeners[-1].finished_at


def test_batch_work_enters_the_lm_in_waves_and_live_streams_do_not_wait_for_one():
    simulation = Simulation(block_seconds=0.003)
    flood = [simulation.open(live=False, streaming=False) for _ in range(480)]
    simulation.run(3)
    opened_at, live = simulation.now, simulation.open()
    simulation.run()
    assert live.admitted_at == opened_at
    assert all(stream.finished_at for stream in flood)
    waves = Counter(stream.admitted_at for stream in flood)
    assert len(waves) == 3
    assert min(waves.values()) > 100


def test_a_stream_about_to_run_dry_goes_before_one_that_is_ahead():
    simulation = Simulation(token_seconds=0.02)
    ahead, behind = simulation.open(length=900), simulation.open(length=900)
    simulation.run(0.7)
    ahead.job.listener.runs_dry_at = simulation.now + 60
    before = len(ahead.runs)
    simulation.run(5)
    assert len(ahead.runs) == before
    assert behind.seconds_sent > 5
    assert behind.num_underruns == 0


def test_chunks_grow_once_a_stream_is_ahead():
    simulation = Simulation()
    stream = simulation.open(length=1000)
    simulation.run()
    sizes = [work.num_blocks for work in stream.runs]
    assert sizes[0] == 1
    assert max(sizes) >= 8


def test_admission_counts_pages():
    simulation = Simulation(num_pages=3 + 2 * 4)
    first = simulation.open()
    simulation.run(0.02)
    streams = [first, *(simulation.open() for _ in range(9))]
    simulation.run(0.1)
    assert sum(stream.admitted_at is not None for stream in streams) == 4
    simulation.run()
    assert sum(stream.num_underruns for stream in streams) == 0


def test_admission_counts_the_measured_speed():
    simulation = Simulation(block_seconds=0.1)
    simulation.open()
    simulation.run()
    streams = [simulation.open() for _ in range(10)]
    simulation.run(0.01)
    assert sum(stream.admitted_at is not None for stream in streams) == 3


def test_a_segment_that_waits_for_text_gives_up_its_pages_and_is_recomputed():
    simulation = Simulation(num_pages=4)
    stalled = simulation.open(voice="a")
    simulation.run(0.15)
    stalled.job.is_waiting_for_text = True
    other = simulation.open(voice="b")
    simulation.run(3)
    assert other.finished_at is not None
    assert stalled.job.pages == []
    stalled.job.is_waiting_for_text = False
    simulation.run()
    assert stalled.seconds_sent == pytest.approx(8)


def test_a_streams_segments_overlap_and_leave_in_order():
    simulation = Simulation(num_pages=5)
    first = simulation.open(length=400)
    simulation.run(0.01)
    second = simulation.open(length=20, listener=first.job.listener)
    simulation.run()
    assert second.admitted_at < first.finished_at < second.finished_at


def test_one_slow_batch_does_not_shrink_later_ones():
    costs = Costs()
    costs.record(1, 0.01)
    costs.record(4, 5.0)
    assert costs.seconds(4) == pytest.approx(0.04)
    assert costs.blocks_within(0.06) == 6


@settings(derandomize=True, deadline=None, database=None, max_examples=120)
@given(
    num_pages=st.integers(1, 40),
    block_seconds=st.sampled_from([0.001, 0.05, 1.5]),
    requests=st.lists(
        st.tuples(
            st.sampled_from([1, 13, 22, 200, 1000]),
            st.sampled_from([0, 18, 25, 87, 750]),
            st.booleans(),
            st.booleans(),
            st.sampled_from(["", "", "stall", "cancel"]),
        ),
        min_size=1,
        max_size=8,
    ),
)
def test_any_load_finishes_with_the_right_pages_and_frees_them(num_pages, block_seconds, requests):
    simulation = Simulation(num_pages, block_seconds=block_seconds)
    kept = []
    for length, prompt, live, streaming, event in requests:
        stream = simulation.open(length, str(prompt), prompt, live, streaming)
        simulation.run(0.2)
        stream.job.is_waiting_for_text = event == "stall" and not stream.job.is_complete
        if event == "cancel":
            simulation.scheduler.remove(stream.job)
        else:
            kept.append(stream)
    simulation.run(1)
    for stream in kept:
        stream.job.is_waiting_for_text = False
    simulation.run()
    assert [s.seconds_sent for s in kept] == pytest.approx([s.length / 25 for s in kept])
    assert sorted(simulation.scheduler.pool.take(num_pages + 1)) == list(range(num_pages))
