"""Audio files such as users bring, written by libraries other than the code under test."""

import io

import numpy as np
import pytest

from tests.paths import DEMO

av = pytest.importorskip("av")
soundfile = pytest.importorskip("soundfile")

# muxer, codec, rate, layout
FORMATS = {
    "wav": ("wav", "pcm_s16le", 44100, "stereo"),
    "wav24": ("wav", "pcm_s24le", 96000, "5.1"),
    "flac": ("flac", "flac", 48000, "stereo"),
    "mp3": ("mp3", "libmp3lame", 44100, "stereo"),
    "ogg": ("ogg", "libopus", 48000, "mono"),
    "m4a": ("ipod", "aac", 44100, "mono"),
    "webm": ("webm", "libopus", 48000, "stereo"),
    "aiff": ("aiff", "pcm_s16be", 44100, "stereo"),
    "caf": ("caf", "pcm_s24le", 48000, "mono"),
}
# These do not mark their codec's delay.
DELAYED_FORMATS = {
    "aac": ("adts", "aac", 44100, "stereo"),
    "wma": ("asf", "wmav2", 44100, "stereo"),
}


class Unseekable:
    def __init__(self, buffer):
        self.write = buffer.write


def prompt(name="slt"):
    """A demo prompt's samples, at 24 kHz."""
    return soundfile.read(DEMO / "prompts" / f"{name}.wav", dtype="float32")[0]


def tone(seconds, rate=24000, hertz=440):
    return (0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype("f4")


def wav(samples, rate=24000, subtype="PCM_16", format="WAV"):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, subtype, format=format)
    return buffer.getvalue()


def record(samples, muxer, codec, rate, layout, *, source_rate=24000, live=False, options=None):
    """`live` writes as a recorder does, which cannot go back to fill in lengths."""
    buffer = io.BytesIO()
    options = {"fflags": "+bitexact", **(options or {})}
    target = Unseekable(buffer) if live else buffer
    with av.open(target, "w", muxer, container_options=options) as container:
        stream = container.add_stream(codec, rate, layout=layout)
        if codec == "wmav2":  # it has no default
            stream.bit_rate = 128_000
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts = source_rate, 0
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return buffer.getvalue()


def damage(data, random):
    """Cut, or change a few bytes, mostly near either end, where formats keep their structure."""
    if random.random() < 0.2:
        return data[: random.randrange(len(data))]
    result = bytearray(data)
    for _ in range(random.randint(1, 6)):
        distance = random.randrange(min(len(data), random.choice([64, 600, len(data)])))
        result[random.choice([distance, distance, -1 - distance])] = random.choice(
            [0, 255, random.randrange(256)]
        )
    return bytes(result)
