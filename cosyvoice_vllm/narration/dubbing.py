"""Puts each cue's speech at its time, faster where it would run into the next."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np

from cosyvoice_vllm.audio import Samples
from cosyvoice_vllm.batch.joining import content_id_of_rows
from cosyvoice_vllm.batch.outputs import Place
from cosyvoice_vllm.batch.runner import progress_bar
from cosyvoice_vllm.narration.audio_files import Labels, open_audio
from cosyvoice_vllm.narration.cues import Cue
from cosyvoice_vllm.narration.mixer import Mixer
from cosyvoice_vllm.narration.sounds import Recordings, Sound
from cosyvoice_vllm.narration.video import Film, open_video

_TURN_SECONDS = 0.2  # between the segments and the speakers of one cue
_GAP_SECONDS = 0.06  # before the next cue, where speech is sped up


@dataclass(frozen=True)
class Dub:
    seconds: float
    num_sped_up: int
    overruns: list[tuple[Cue, float]]  # with the seconds by which each runs into the next
    places: list[Place]


def with_room(cues: Sequence[Cue]) -> Iterator[tuple[Cue, float]]:
    """Each cue, and the seconds until a later one begins."""
    starts = [*(cue.start for cue in cues), math.inf]
    for cue in cues:
        yield cue, starts[bisect_right(starts, cue.start)] - cue.start


def write_dub(
    cues: Sequence[Cue],
    recordings: Recordings,
    max_speed: float,
    path: Path,
    labels: Labels,
    film: Film | None,
) -> Dub:
    """Speech that is too long even at `max_speed` overlaps the next, which begins on time."""
    rate = recordings.rate
    num_sped_up = 0
    overruns = []
    places: list[Place] = []
    entries = (recordings.entry(passage) for cue in cues for passage in cue.passages)
    labels = replace(labels, content_id=content_id_of_rows(entries))
    with (
        open_video(path, rate, labels, film) if film else open_audio(path, rate, labels) as audio,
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
    return Dub(length / rate, num_sped_up, overruns, places)


def _speech_of(cue: Cue, recordings: Recordings) -> tuple[Sound, list[Place]]:
    """The cue's segments as one sound, and their places, counted from its audible start."""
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
    """At the same pitch."""
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=rate, format="flt", layout="mono")
    graph.link_nodes(source, graph.add("atempo", f"{max(speed, 1):.4f}"), graph.add("abuffersink"))
    graph.configure()
    padded = np.pad(samples, rate // 5)  # the filter may drop some of its last window
    frame = av.AudioFrame.from_ndarray(padded[None], "flt", "mono")
    frame.sample_rate = rate
    graph.push(frame)
    graph.push(None)
    pieces = []
    while True:
        try:
            pieces.append(graph.pull().to_ndarray()[0])
        except av.EOFError:
            return np.concatenate(pieces).astype(np.float32)
