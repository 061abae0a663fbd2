"""Puts each cue's speech at its time, faster where it would run into the next."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence

import av
import numpy as np

from cosyvoice_vllm.audio import Samples
from cosyvoice_vllm.batch.outputs import Place
from cosyvoice_vllm.batch.runner import progress_bar
from cosyvoice_vllm.narration.audio_files import AudioTarget, filtered
from cosyvoice_vllm.narration.cue_files import Cue
from cosyvoice_vllm.narration.sounds import Mixer, Recordings, Sound

_TURN_SECONDS = 0.2  # between the segments and the speakers of one cue
_GAP_SECONDS = 0.06  # before the next cue, where speech is sped up


def with_room(cues: Sequence[Cue]) -> Iterator[tuple[Cue, float]]:
    """Yield each cue, and the seconds until a later one begins."""
    starts = [*(cue.start for cue in cues), math.inf]
    for cue in cues:
        yield cue, starts[bisect_right(starts, cue.start)] - cue.start


def write_dub(
    cues: Sequence[Cue], recordings: Recordings, max_speed: float, target: AudioTarget
) -> tuple[float, int, list[tuple[Cue, float]]]:
    """Write the dub, and return its seconds, how many cues were sped up, and the overruns.

    Speech that is too long even at `max_speed` overlaps the next cue, which begins on time. An
    overrun is such a cue, with the seconds by which it overlaps.
    """
    rate = recordings.rate
    num_sped_up = 0
    overruns = []
    passages = (passage for cue in cues for passage in cue.passages)
    with (
        recordings.writing(target, passages) as (audio, places),
        progress_bar("Writing", len(cues), "cue") as bar,
    ):
        mixer = Mixer(audio.write, rate)
        for cue, room in with_room(cues):
            sound, own_places = _speech_of(cue, recordings)
            natural_length = sound.length
            if sound.length / rate > room and max_speed > 1:
                needed = sound.length / rate / max(room - _GAP_SECONDS, _GAP_SECONDS)
                sound = recordings.trimmed(_faster(sound.samples, rate, min(needed, max_speed)))
                num_sped_up += 1
            if sound.length / rate > room:
                overruns.append((cue, sound.length / rate - room))
            mixer.add(sound, round(cue.start * rate))
            scale = sound.length / max(natural_length, 1)
            places += (
                own._replace(start=cue.start + own.start * scale, end=cue.start + own.end * scale)
                for own in own_places
            )
            bar.update()
        length = mixer.finish(max(1, round(max(cue.end for cue in cues) * rate)))
    return length / rate, num_sped_up, overruns


def _speech_of(cue: Cue, recordings: Recordings) -> tuple[Sound, list[Place]]:
    """Return the cue's segments as one sound, and their places, counted from its audible start."""
    places = []
    pieces: list[Samples] = []
    mixer = Mixer(pieces.append, recordings.rate)
    gap = round(_TURN_SECONDS * recordings.rate)
    position = gap
    for passage in cue.passages:
        entry = recordings.entry(passage)
        for index, sound in enumerate(recordings.sounds(entry)):
            mixer.add(sound, position)
            start = (position - gap) / recordings.rate
            places.append(Place.of(entry, index, start, start + sound.length / recordings.rate))
            position += sound.length + gap
    mixer.finish(position)
    return recordings.trimmed(np.concatenate(pieces)), places


def _faster(samples: Samples, rate: int, speed: float) -> Samples:
    """Return the samples sped up, at the same pitch."""
    padded = np.pad(samples, rate // 5)  # the filter may drop some of its last window
    frame = av.AudioFrame.from_ndarray(padded[None], "flt", "mono")
    frame.sample_rate = rate
    tempo = {"atempo": f"{max(speed, 1):.4f}"}
    pieces = filtered([frame], tempo, sample_rate=rate, format="flt", layout="mono")
    return np.concatenate([piece[0] for piece in pieces])
