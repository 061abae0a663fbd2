import numpy as np
import pytest

from cosyvoice_vllm.engine.words.clock import Head, WordClock
from cosyvoice_vllm.engine.words.heads import choose_head
from cosyvoice_vllm.engine.words.timelines import AttentionPath
from cosyvoice_vllm.text.words import WrittenWord


def path_of(peaks):
    path = AttentionPath()
    path.add_text([4] * 5)
    path.add_peaks(peaks)
    return path


def test_stray_peaks_are_left_out_and_a_skipped_token_gets_its_share():
    path = path_of([0, 0, 4, 0, 1, 1, 0, 1, 3, 3, 3, 4, 4])
    assert path.times([0, 4, 8, 12, 16, 20], is_complete=True) == [0, 4, 6, 8, 11, 13]
    assert (path.agreement, path.coverage) == (11 / 13, 0.8)


def test_one_look_ahead_settles_nothing():
    assert path_of([0, 0, 1, 1, 1, 4]).times([0, 4, 8, 16], is_complete=False) == [0, 2]


def clock_after(peaks, head):
    clock = WordClock(head)
    clock.add_text([4] * 5, [WrittenWord("abc", at, at + 3, at, at + 4) for at in range(0, 20, 4)])
    clock.add_tokens(peaks)
    return clock


def test_words_leave_when_they_are_due_and_their_end_is_known():
    clock = clock_after(np.repeat(range(5), 8), Head(0, lag=1))
    assert [timed[1:] for timed in clock.take(10, False)] == [(1, 9, False), (9, 17, False)]
    assert len(clock.take(100, False)) == 2
    assert [timed[1:3] for timed in clock.take(100, True)] == [(33, 41)]


@pytest.mark.parametrize("head", [None, Head(0, lag=0)])
def test_without_a_head_or_when_it_strays_times_are_marked_as_estimates(head):
    clock = clock_after([4, 3, 2, 1, 0] * 8, head)
    assert [timed[1:] for timed in clock.take(100, True)] == [
        (t, t + 6, True) for t in range(5, 35, 6)
    ]


ONSETS = np.array([30.0, 62, 95, 130])


def test_of_heads_that_all_go_in_order_the_one_closest_to_the_sound_wins():
    looks = {3: ONSETS - 4, 8: ONSETS - [1, 1, 1, 9], 9: ONSETS - [3, -3, 3, -3]}
    assert choose_head(looks, ONSETS, 0.04) == Head(8, lag=1)


@pytest.mark.parametrize(
    ("looks", "onsets"),
    [(ONSETS - 12, ONSETS), (ONSETS - [6, -6, 5, -5], ONSETS), (ONSETS, ONSETS[:2])],
)
def test_no_head_is_trusted_that_the_sound_does_not_bear_out(looks, onsets):
    assert choose_head({0: looks}, onsets, 0.04) is None
