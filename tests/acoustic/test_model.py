"""Batches, padding, pages and windows change nothing. The goldens check the arithmetic itself."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cosyvoice_vllm.acoustic.blocks import Run
from cosyvoice_vllm.acoustic.model import _BLOCK_COUNTS, AcousticModel
from cosyvoice_vllm.acoustic.stream import Sink
from cosyvoice_vllm.acoustic.stretch import Stretcher
from cosyvoice_vllm.engine.loading import load_voices


def pad_as_a_gpu(model):
    """Give a CPU the padded flow batches and long timelines that CUDA graphs have."""
    most = model.spec.max_blocks
    counts = [*(count for count in _BLOCK_COUNTS if count < most), most]
    model.spec = replace(model.spec, block_counts=counts, max_frames=model.spec.frame_counts[-1])


def start(demo, device="cpu", pad=False):
    model = AcousticModel(demo, torch.device(device), torch.float32, 16)
    if pad:
        pad_as_a_gpu(model)
    model.start(8)
    return model


@pytest.fixture(scope="module")
def plain(demo):
    model = start(demo)
    model.spec = replace(model.spec, frame_counts=[])  # the reference has no padding at all
    return model


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def padded(demo, request):
    return start(demo, request.param, pad=True)


@pytest.fixture(scope="module")
def voices(demo):
    library = load_voices(demo, None)
    return library.get("slt"), library.get("awb")


def decode(model, pieces, is_eager=False):
    stream, chunks = model.new_stream(is_eager), []
    for index, piece in enumerate(pieces):
        stream.push(piece, index == len(pieces) - 1)
        chunks += [samples for _, samples in model.vocode([stream])]
    return chunks


def test_a_mixed_padded_batch_equals_each_run_alone(plain, padded, voices):
    slt, awb = voices
    tokens = awb.tokens[:47].tolist()
    whole, offline = Run(slt, tokens, 6), Run(awb, tokens, 6, streaming=False)
    padded.render([Run(slt, [], 3, [], [5, 1, 6])])
    start, _ = padded.render([Run(slt, tokens[:12], 4, [5, 1, 6], [0]), offline]).mels
    middle, rest, _ = padded.render(
        [offline, Run(slt, tokens, 6, [5, 1, 6, 0]), Run(awb, [], 1)]
    ).mels
    np.testing.assert_allclose(
        np.concatenate([start, rest]), plain.render([whole]).mels[0][150:], atol=2e-4
    )
    np.testing.assert_allclose(middle, plain.render([offline]).mels[0], atol=2e-4)


@pytest.mark.parametrize("cuts", [[26, 76, 126], [1, 2, 21, 22, 43, 181], [100, 100, 182]])
def test_chunks_join_into_the_one_shot_waveform(plain, padded, voices, cuts):
    mel = voices[0].mel
    (whole,) = decode(plain, [mel])
    np.testing.assert_allclose(
        np.concatenate(decode(padded, np.split(mel, cuts))), whole, atol=2e-3
    )


def test_an_eager_first_chunk_comes_with_8_frames_of_look_ahead(plain, voices):
    mel = voices[0].mel
    (whole,) = decode(plain, [mel])
    chunks = decode(plain, np.split(mel, [26, 76]), is_eager=True)
    assert [len(chunk) // 480 for chunk in chunks[:2]] == [18, 38]
    assert np.std(np.concatenate(chunks) - whole) < 0.01 * np.std(whole)


def test_a_mel_longer_than_one_window_is_decoded_in_several(plain, padded, voices):
    mel = np.concatenate([voice.mel for voice in voices * 2])
    chunks = decode(plain, [mel])
    assert len(chunks) > 1
    (whole,) = decode(padded, [mel])
    assert np.std(np.concatenate(chunks) - whole) < 0.01 * np.std(whole)


def test_a_cpu_meets_few_lengths_since_each_one_costs_memory_for_good(demo, voices, monkeypatch):
    model, lengths = start(demo), set()
    pack = model.pack_windows
    monkeypatch.setattr(model, "pack_windows", lambda n, w: lengths.add(n) or pack(n, w))
    for count in range(35, 55, 4):
        assert len(decode(model, [voices[0].mel[:count]])[0]) == count * 480
    assert lengths == {64}


def test_a_stream_of_nan_does_not_reach_its_neighbours(padded, voices):
    mel = voices[0].mel[:40]
    streams = [padded.new_stream() for _ in range(3)]
    for stream, own in zip(streams, [mel, mel * np.nan, mel], strict=True):
        stream.push(own, is_last=True)
    before, broken, after = (samples for _, samples in padded.vocode(streams))
    assert np.isnan(broken).all()
    for samples in (before, after):
        np.testing.assert_allclose(samples, decode(padded, [mel])[0], atol=1e-3)


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.3, 4])
def test_stretching_does_not_depend_on_the_cuts(voices, speed):
    mel = voices[0].mel
    whole = Stretcher(speed, is_whole=False).push(mel, is_last=True)
    stretcher, pieces = (
        Stretcher(speed, is_whole=False),
        np.split(mel, [0, 1, 26, 27, 100, len(mel)]),
    )
    joined = np.concatenate([stretcher.push(piece, piece is pieces[-1]) for piece in pieces])
    assert len(whole) == int(len(mel) / speed)
    np.testing.assert_allclose(joined, whole, atol=1e-5)


def test_windows_decoded_with_their_flow_batch_equal_those_decoded_after_it(padded, voices):
    """Two streams, of which one has no new frames at first, beside a run that has no sink."""

    def speak(has_sinks):
        streams, pieces = [padded.new_stream(is_eager=True) for _ in voices], [[], []]
        num_done = [len(voice.mel) for voice in voices]
        for num_tokens, end_block, is_last in ((21, 4, False), (60, 6, False), (70, 7, True)):
            runs = [
                Run(voice, voice.tokens[:num_tokens].tolist(), end_block - (voice is voices[1]))
                for voice in voices
            ]
            if has_sinks:
                sinks = (Sink(*pair, is_last) for pair in zip(streams, num_done, strict=True))
                runs = [replace(run, sink=sink) for run, sink in zip(runs, sinks, strict=True)]
            _, *mels = padded.render([Run(voices[0], [], 1), *runs]).mels
            assert (streams[0].decoded is not None) == has_sinks
            for index, mel in enumerate(mels):
                streams[index].push(mel[num_done[index] :], is_last)
                num_done[index] = max(num_done[index], len(mel))
            for index, samples in padded.vocode(streams):
                pieces[index].append(samples)
        return [np.concatenate(own) for own in pieces]

    for ahead, after in zip(speak(True), speak(False), strict=True):
        assert len(ahead) > 48000
        np.testing.assert_allclose(ahead, after, atol=1e-5)
