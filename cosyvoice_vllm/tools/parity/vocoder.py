"""The vocoder, stage by stage and in chunks, and the whole way from tokens to samples."""

from collections.abc import Iterator

import numpy as np
import torch

from cosyvoice_vllm.acoustic.batching import Mel, Samples
from cosyvoice_vllm.acoustic.stretch import Stretcher
from cosyvoice_vllm.acoustic.timeline import Timeline, Window
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.tools.parity import gates
from cosyvoice_vllm.tools.parity.flow import incremental_mel, offline_mel, read_inputs
from cosyvoice_vllm.tools.parity.gates import Comparison, compare
from cosyvoice_vllm.tools.parity.golden import Golden
from cosyvoice_vllm.tools.parity.subject import Subject
from cosyvoice_vllm.tools.seeded.weights import noise

_CHUNK_FRAMES = 25
# Facts of token2wav.npz: its noise, the frames that upstream cross-fades, and the tokens of its
# speed cases.
_NOISE = "token2wav.noise", [91200, 9]
_OVERLAP_FRAMES = 8
_SPEED_TOKENS = 20


def check_vocoder(
    subject: Subject, golden: Golden, has_noise: bool = False
) -> Iterator[Comparison]:
    """Compare the vocoder with hift.npz. `has_noise` says that its own noise is upstream's."""
    if not golden.has("mel"):
        return
    mel = golden["mel"].T
    dtype = subject.acoustic.vocoder.dtype
    if golden.has("noise"):
        subject.acoustic.vocoder.source.set_noise(torch.from_numpy(golden["noise"]))
        has_noise = True
    yield from _check_stages(subject, golden, has_noise)
    for field, note, pieces in (
        ("wav", " from mel", [mel]),
        ("wav", " in chunks", np.split(mel, range(_CHUNK_FRAMES, len(mel), _CHUNK_FRAMES))),
        ("wav_first_frame_only", "", [mel[:1]]),
    ):
        if has_noise and golden.has(field):
            name = golden.name(field + note)
            ours = decode(subject, pieces)
            yield compare(name, ours, golden[field], subject.gates.short_wave, dtype)


def check_tokens_to_samples(subject: Subject, golden: Golden) -> Iterator[Comparison]:
    """Compare the whole way from tokens to samples with token2wav.npz."""
    seed = int(golden["seed"]) if golden.has("seed") else 0
    subject.acoustic.vocoder.source.set_noise(torch.from_numpy(noise(*_NOISE, seed)))
    inputs = read_inputs(golden)
    yield from _check_calls(subject, golden, inputs)
    for speed, case in _speed_cases(golden):
        if case.has("mel"):
            yield from _check_stages(subject, case, has_noise=True)
        if inputs is not None:
            yield from _check_speed(subject, case, speed, inputs[0], inputs[1][:_SPEED_TOKENS])


def _speed_cases(golden: Golden) -> list[tuple[float, Golden]]:
    """Their names hold a dot, as in speed_1.3.wav."""
    names = dict.fromkeys(key.rpartition(".")[0] for key in golden.keys if key.startswith("speed_"))
    return [(float(name.removeprefix("speed_")), golden / name) for name in names]


def _check_speed(
    subject: Subject, case: Golden, speed: float, voice: Voice, tokens: list[int]
) -> Iterator[Comparison]:
    dtype = subject.hardware.acoustic_dtype
    mel = Stretcher(speed, is_whole=True).push(offline_mel(subject, voice, tokens), is_last=True)
    if case.has("mel"):
        yield case.compare("mel", mel.T, subject.gates.mel, dtype)
    # Any error in the mel builds up in the phase, so half precision is compared by stage only.
    if dtype == subject.acoustic.vocoder.dtype == torch.float32 and case.has("wav"):
        ours = decode(subject, [mel])
        yield compare(case.name("wav from tokens"), ours, case["wav"], gates.WAVE_FROM_TOKENS)


def _check_calls(
    subject: Subject, golden: Golden, inputs: tuple[Voice, list[int]] | None
) -> Iterator[Comparison]:
    """Upstream's chunks. It cross-fades them and restarts the phase in each, and we do neither, so
    each is compared on its own and without its overlaps."""
    stream = golden / "stream"
    dtype = subject.hardware.acoustic_dtype
    if not stream.has("flow_calls"):
        return
    mels: dict[bool, Mel] = {}
    for index, (_, is_streaming, is_final) in enumerate(stream["flow_calls"].tolist()):
        call = stream / f"call{index}"
        if not call.has("mel", "first_frame"):
            continue
        first = int(call["first_frame"])
        skip = _OVERLAP_FRAMES if index else 0
        held = 0 if is_final else _OVERLAP_FRAMES
        yield from _check_stages(subject, call, True, first, skip, held)
        if inputs is not None:
            if is_streaming not in mels:
                compute = incremental_mel if is_streaming else offline_mel
                mels[is_streaming] = compute(subject, *inputs)
            ours = mels[is_streaming][first + skip : first + call["mel"].shape[1]]
            yield compare(call.name("mel"), ours.T, call["mel"][:, skip:], subject.gates.mel, dtype)


def _check_stages(
    subject: Subject, case: Golden, has_noise: bool, position: int = 0, skip: int = 0, held: int = 0
) -> Iterator[Comparison]:
    """Each stage gets the golden's input. `skip` and `held` are frames at the start and the end."""
    vocoder = subject.acoustic.vocoder
    num_frames = case["mel"].shape[1]
    mel, timeline = lay_out(subject, Window(case["mel"].T, position))
    size = vocoder.config.frame_samples
    start = skip * size
    end = num_frames * size

    def padded(field: str, per_frame: int) -> torch.Tensor:
        return subject.tensor(np.pad(case[field], (0, vocoder.gap * per_frame)))

    if case.has("f0"):
        pitch = vocoder.source.pitch(mel, timeline)[:num_frames].cpu()
        yield case.compare("f0", pitch, gates.PITCH)
    if has_noise and case.has("f0", "source"):
        source = vocoder.source(padded("f0", 1), timeline)[0][start:end].cpu()
        yield compare(case.name("source"), source, case["source"][start:], subject.gates.source)
    if case.has("source", "wav"):
        samples = vocoder.decode(mel, padded("source", size), timeline)[start : end - held * size]
        name = case.name("wav from source")
        expected = case["wav"][start:]
        yield compare(name, samples.cpu(), expected, gates.WAVE_FROM_SOURCE, vocoder.dtype)


def lay_out(subject: Subject, window: Window) -> tuple[torch.Tensor, Timeline]:
    """Pack one window as the vocoder's inputs, on its device."""
    model = subject.acoustic
    mel, table = model.pack_windows(len(window.mel) + model.vocoder.gap, [window])
    return subject.tensor(mel), Timeline(subject.tensor(table))


def decode(subject: Subject, pieces: list[Mel], is_whole: bool = True) -> Samples:
    """Vocode the pieces as a stream, which holds their end back unless they are the whole mel."""
    stream = subject.acoustic.new_stream()
    chunks = []
    for index, piece in enumerate(pieces):
        stream.push(piece, is_last=is_whole and index == len(pieces) - 1)
        chunks += [samples for _, samples in subject.acoustic.vocode([stream])]
    return np.concatenate(chunks)
