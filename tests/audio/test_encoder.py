import gc
import io
import itertools
import json
import math
import wave

import numpy as np
import pytest

from cosyvoice_vllm.audio import Encoder, complete_file, default_rate, from_pcm
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from tests.audio.recordings import av, soundfile, tone

BARE = (Encoding.PCM_S16, Encoding.PCM_F32, Encoding.MULAW, Encoding.ALAW)
PADDED = (Encoding.MP3, Encoding.AAC)
CASES = [
    (encoding, rate)
    for encoding in Encoding
    for rate in (8000, 16000, 22050, 24000, 44100, 48000)
    if encoding != Encoding.OPUS or rate % 8000 == 0
] + [(Encoding.PCM_S16, 44101), (Encoding.FLAC, 44101), (Encoding.MP3, 11025)]


def stream(encoder, samples, sizes=(1, 0, 479, 7, 3001, 960)):
    cuts = itertools.accumulate(itertools.cycle(sizes))
    chunks = np.split(samples, list(itertools.takewhile(lambda cut: cut < len(samples), cuts)))
    return b"".join(map(encoder.encode, chunks)) + encoder.finish()


def decode(data, encoding, rate):
    if encoding in BARE:
        return from_pcm(data, encoding), rate
    with av.open(io.BytesIO(data)) as container:
        frames = list(container.decode(audio=0))
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    return samples / (32768 if samples.dtype == np.int16 else 1), frames[0].sample_rate


@pytest.mark.parametrize(("encoding", "rate"), CASES)
def test_a_stream_decodes_to_the_right_length_pitch_and_level(encoding, rate):
    source = tone(1.003)
    encoder = Encoder(encoding, 24000, rate)
    samples, decoded_rate = decode(stream(encoder, source), encoding, rate)

    assert decoded_rate == (48000 if encoding == Encoding.OPUS else rate)
    assert encoder.num_samples == math.ceil(len(source) * rate / 24000)
    padding = len(samples) - encoder.num_samples * decoded_rate // rate
    assert 0 <= padding <= (2304 if encoding in PADDED else 0)
    spectrum = np.abs(np.fft.rfft(samples, 4 * decoded_rate))
    assert spectrum.argmax() / 4 == pytest.approx(440, abs=0.5)
    assert (samples**2).sum() / decoded_rate == pytest.approx(0.125, rel=0.15)


@pytest.mark.parametrize("encoding", Encoding)
def test_the_bytes_do_not_depend_on_the_cuts(encoding):
    source = tone(0.5)
    whole = stream(Encoder(encoding, 24000, 16000), source, [len(source)])
    assert stream(Encoder(encoding, 24000, 16000), source) == whole


@pytest.mark.parametrize("rate", [8000, 44100])
def test_resampling_adds_no_delay_and_no_clicks(rate):
    data = stream(Encoder(Encoding.PCM_F32, 24000, rate), tone(1))
    error = from_pcm(data, Encoding.PCM_F32) - tone(1, rate)
    assert np.abs(error[50:-50]).max() < 1e-3


def test_what_the_new_rate_cannot_hold_is_removed():
    data = stream(Encoder(Encoding.PCM_F32, 24000, 8000), tone(1, hertz=5000))
    assert np.abs(from_pcm(data, Encoding.PCM_F32)[50:-50]).max() < 1e-3


@pytest.mark.parametrize("encoding", Encoding)
def test_most_of_a_first_chunk_can_be_played_at_once(encoding):
    samples, rate = decode(Encoder(encoding, 24000, 24000).encode(tone(0.4)), encoding, 24000)
    assert len(samples) / rate >= 0.28


@pytest.mark.parametrize("encoding", Encoding)
@pytest.mark.parametrize("length", [0, 1])
def test_a_stream_with_next_to_no_audio_finishes_once(encoding, length):
    encoder = Encoder(encoding, 24000, 48000)
    data = stream(encoder, np.zeros(length, np.float32))
    magic = {Encoding.WAV: b"RIFF", Encoding.FLAC: b"fLaC", Encoding.OPUS: b"OggS"}
    assert data.startswith(magic.get(encoding, b""))
    assert encoder.num_samples == 2 * length
    assert encoder.finish() == b""
    with pytest.raises(RuntimeError, match="after finish"):
        encoder.encode(tone(0.1))


@pytest.mark.parametrize("encoding", [Encoding.WAV, Encoding.FLAC])
def test_a_completed_file_opens_in_other_readers(encoding):
    encoder = Encoder(encoding, 24000, 22050)
    data = complete_file(stream(encoder, tone(1)), encoding, encoder.num_samples)
    samples, rate = soundfile.read(io.BytesIO(data))
    assert (len(samples), rate) == (22050, 22050)
    assert np.abs(samples - tone(1, rate))[50:-50].max() < 1e-3
    if encoding == Encoding.WAV:
        with wave.open(io.BytesIO(data)) as file:
            assert file.getnframes() == 22050


@pytest.mark.parametrize(
    ("encoding", "rate", "allowed"),
    [
        (Encoding.OPUS, 44100, "8000, 12000, 16000, 24000, 48000"),
        (Encoding.MP3, 20000, "22050"),
        (Encoding.AAC, 96000, "44100, 48000 Hz"),
        (Encoding.PCM_S16, 7999, "8000 to 48000"),
        (Encoding.WAV, 48001, "8000 to 48000"),
    ],
)
def test_a_wrong_rate_is_refused_with_the_right_ones(encoding, rate, allowed):
    with pytest.raises(InvalidRequestError, match=allowed):
        Encoder(encoding, 24000, rate)


def test_an_abandoned_stream_frees_its_codec_without_a_garbage_collection():
    def num_codecs():
        return sum(type(thing) is av.AudioCodecContext for thing in gc.get_objects())

    gc.disable()
    try:
        before = num_codecs()
        encoder = Encoder(Encoding.FLAC, 24000, 24000)
        encoder.encode(tone(0.1))
        assert num_codecs() == before + 1
        del encoder
        assert num_codecs() == before
    finally:
        gc.enable()


def test_default_rates():
    assert default_rate(Encoding.MULAW, 24000) == default_rate(Encoding.ALAW, 24000) == 8000
    assert default_rate(Encoding.MP3, 24000) == default_rate(Encoding.OPUS, 22050) == 24000


def test_only_plain_conversion_is_trivial():
    assert Encoder(Encoding.WAV, 24000, 24000).is_trivial
    assert not Encoder(Encoding.WAV, 24000, 16000).is_trivial
    assert not Encoder(Encoding.FLAC, 24000, 24000).is_trivial


@pytest.mark.parametrize("encoding", [Encoding.FLAC, Encoding.MP3, Encoding.OPUS])
def test_a_stream_with_a_content_id_is_marked_as_synthetic(encoding):
    encoder = Encoder(encoding, 24000, 24000, "abc")
    data = complete_file(stream(encoder, tone(0.5)), encoding, encoder.num_samples)
    with av.open(io.BytesIO(data)) as file:
        label = json.loads((file.metadata | file.streams.audio[0].metadata)["AIGC"])
    assert (label["Label"], label["ProduceID"]) == ("1", "abc")
    assert len(soundfile.read(io.BytesIO(data))[0]) >= 12000
