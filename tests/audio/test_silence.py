import numpy as np
import pytest

from cosyvoice_vllm.audio.silence import LeadTrimmer, kept_lead
from cosyvoice_vllm.core.encoding import Encoding

RATE = 24000


def noise(*stretches):
    """From pairs of milliseconds and dBFS."""
    rng = np.random.default_rng(0)
    parts = [rng.normal(0, 10 ** (dbfs / 20), ms * RATE // 1000) for ms, dbfs in stretches]
    return np.concatenate(parts).astype(np.float32)


def dropped_ms(samples, num_pieces=1):
    trimmer = LeadTrimmer(RATE, kept_lead(Encoding.PCM_S16))
    for piece in np.array_split(samples, num_pieces):
        trimmer.push(piece)
    kept = trimmer.take()
    assert kept.tolist() == samples[len(samples) - len(kept) :].tolist()
    return (len(samples) - len(kept)) * 1000 / RATE


@pytest.mark.parametrize("num_pieces", [1, 7, 500])
@pytest.mark.parametrize(
    ("lead", "onset_ms"),
    [
        ([(300, -90)], 300),
        ([(2500, -70)], 2500),
        ([(10, -44), (290, -70)], 300),  # the vocoder's click
        ([(200, -70), (150, -58)], 200),  # a soft fricative
        ([(200, -70), (10, -50), (40, -70), (50, -52)], 200),  # a plosive, and its breath
        ([(100, -70), (10, -56), (200, -70)], 310),  # a tick long before
        ([(300, -52)], 300),  # a noisy voice
        ([(120, -52)], 0),  # it may as well be a fricative
        ([], 0),
    ],
)
def test_30_ms_are_kept_before_the_softest_part_of_the_onset(lead, onset_ms, num_pieces):
    assert dropped_ms(noise(*lead, (200, -20)), num_pieces) == max(0, onset_ms - 30)


def test_audio_that_never_gets_loud_loses_nothing():
    assert dropped_ms(noise((300, -90), (500, -50)), 3) == 0
