"""The vocoder, stage by stage and in chunks, and the whole way from tokens to samples."""

import hashlib
from collections.abc import Iterator, Sequence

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
# Facts of CosyVoice3's goldens: its fixed noise, and the case of flow.npz that its stream is of.
_CAUSAL_NOISE_SHAPE = 7_200_000, 9
_STREAMED_CASE = "unaligned"


def check_vocoder(
    subject: Subject, golden: Golden, has_noise: bool = False
) -> Iterator[Comparison]:
    """Compare the vocoder with hift.npz. `has_noise` says that its own noise is upstream's."""
    if not golden.has("mel"):
        return
    mel = golden["mel"].T
    gate = subject.gates.short_wave
    if golden.has("noise"):
        subject.acoustic.vocoder.source.set_noise(torch.from_numpy(golden["noise"]))
        has_noise = True
    yield from _check_stages(subject, golden, has_noise)
    if has_noise and golden.has("wav"):
        yield golden.compare("wav from mel", _decode(subject, [mel]), gate)
        chunks = np.split(mel, range(_CHUNK_FRAMES, len(mel), _CHUNK_FRAMES))
        yield golden.compare("wav in chunks", _decode(subject, chunks), gate)
    if has_noise and golden.has("wav_first_frame_only"):
        yield golden.compare("wav_first_frame_only", _decode(subject, [mel[:1]]), gate)


def check_tokens_to_samples(subject: Subject, golden: Golden) -> Iterator[Comparison]:
    """Compare the whole way from tokens to samples with token2wav.npz."""
    seed = int(golden["seed"]) if golden.has("seed") else 0
    subject.acoustic.vocoder.source.set_noise(torch.from_numpy(noise(*_NOISE, seed)))
    inputs = read_inputs(golden)
    yield from _check_calls(subject, golden, inputs)
    # The names of the speed cases hold a dot, as in speed_1.3.wav.
    names = dict.fromkeys(key.rpartition(".")[0] for key in golden.keys if key.startswith("speed_"))
    for name in names:
        case = golden / name
        if case.has("mel"):
            yield from _check_stages(subject, case, has_noise=True)
        if inputs is None:
            continue
        voice, tokens = inputs
        stretcher = Stretcher(float(name.removeprefix("speed_")), is_whole=True)
        mel = stretcher.push(offline_mel(subject, voice, tokens[:_SPEED_TOKENS]), is_last=True)
        if case.has("mel"):
            yield case.compare("mel", mel.T, subject.gates.mel)
        # Any error in the mel builds up in the phase, so half precision is compared by stage only.
        dtypes = {subject.hardware.acoustic_dtype, subject.acoustic.vocoder.dtype}
        if dtypes == {torch.float32} and case.has("wav"):
            yield case.compare("wav from tokens", _decode(subject, [mel]), gates.WAVE_FROM_TOKENS)


def check_causal_vocoder(subject: Subject, golden: Golden) -> Iterator[Comparison]:
    """Compare CosyVoice3's vocoder with hift.npz. Its noise is upstream's."""
    yield from _check_causal_noise(subject, golden)
    yield from check_vocoder(subject, golden, has_noise=True)
    if not golden.has("mel", "wav", "partial_frames", "partial_samples"):
        return
    for frames, count in zip(golden["partial_frames"], golden["partial_samples"], strict=True):
        ours = _decode(subject, [golden["mel"].T[:frames]], is_whole=False)[:count]
        label = f"wav from the first {frames} frames"
        yield golden.compare(label, ours, subject.gates.short_wave, np.s_[:count])


def check_causal_stream(subject: Subject, golden: Golden) -> Iterator[Comparison]:
    """Compare with CosyVoice3's stream: blocks under the streaming mask, then the rest without."""
    stream = golden / "stream"
    flow_file = golden.path.with_name("flow.npz")
    if not (stream.has("flow_calls") and flow_file.exists()):
        return
    case = Golden(flow_file) / _STREAMED_CASE
    config = subject.folder.config.flow
    counts = stream["flow_calls"][:-1, 0].tolist()
    cuts = [(count - config.lookahead_tokens) * config.frames_per_token for count in counts]
    if cuts and case.has(last_chunk := f"chunk{len(cuts) - 1}.mel", "offline.mel"):
        mel = _joined(case[last_chunk].T, case["offline.mel"].T, cuts)
        if stream.has("f0"):
            yield stream.compare("f0", _pitch(subject, mel), gates.PITCH)
        if stream.has("wav"):
            ours = _decode(subject, np.split(mel, cuts))
            yield stream.compare("wav in chunks", ours, subject.gates.wave_from_mel)
    inputs = read_inputs(case)
    if cuts and inputs and stream.has("f0") and subject.hardware.acoustic_dtype == torch.float32:
        voice, tokens = inputs
        streamed = incremental_mel(subject, voice, tokens[: counts[-1]])
        pitch = _pitch(subject, _joined(streamed, offline_mel(subject, voice, tokens), cuts))
        yield stream.compare("f0 from tokens", pitch, gates.PITCH_FROM_TOKENS)


def _check_causal_noise(subject: Subject, golden: Golden) -> Iterator[Comparison]:
    if not any(map(golden.has, ("noise_head", "noise_tail", "noise_sha256"))):
        return
    noise = subject.acoustic.vocoder.source.draw_noise(*_CAUSAL_NOISE_SHAPE).numpy()
    if golden.has("noise_head"):
        yield golden.compare("noise_head", noise[: len(golden["noise_head"])], gates.EXACT)
    if golden.has("noise_tail"):
        yield golden.compare("noise_tail", noise[-len(golden["noise_tail"]) :], gates.EXACT)
    if golden.has("noise_sha256"):
        is_same = hashlib.sha256(noise.data).hexdigest() == str(golden["noise_sha256"])
        yield compare(golden.name("noise_sha256"), is_same, True, gates.EXACT)


def _check_calls(
    subject: Subject, golden: Golden, inputs: tuple[Voice, list[int]] | None
) -> Iterator[Comparison]:
    """Compare upstream's chunks, each on its own and without its overlaps.

    It cross-fades them and restarts the phase in each, and we do neither.
    """
    stream = golden / "stream"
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
            yield call.compare("mel", ours.T, subject.gates.mel, np.s_[:, skip:])


def _check_stages(
    subject: Subject, case: Golden, has_noise: bool, position: int = 0, skip: int = 0, held: int = 0
) -> Iterator[Comparison]:
    """Compare each stage on the golden's input, but for `skip` first and `held` last frames."""
    vocoder = subject.acoustic.vocoder
    num_frames = case["mel"].shape[1]
    mel, timeline = _lay_out(subject, Window(case["mel"].T, position))
    size = vocoder.config.frame_samples
    start = skip * size
    end = num_frames * size

    def padded(field: str, per_frame: int) -> torch.Tensor:
        return subject.tensor(np.pad(case[field], (0, vocoder.geometry.gap * per_frame)))

    if case.has("f0"):
        pitch = vocoder.source.pitch(mel, timeline)[:num_frames].cpu()
        yield case.compare("f0", pitch, gates.PITCH)
    if has_noise and case.has("f0", "source"):
        source = vocoder.source(padded("f0", 1), timeline)[0][start:end].cpu()
        yield case.compare("source", source, subject.gates.source, np.s_[start:])
    if case.has("source", "wav"):
        samples = vocoder.decode(mel, padded("source", size), timeline)[start : end - held * size]
        gate = subject.gates.wave_from_source
        yield case.compare("wav from source", samples.cpu(), gate, np.s_[start:])


def _joined(streamed: Mel, offline: Mel, cuts: Sequence[int]) -> Mel:
    return np.concatenate([streamed[: cuts[-1]], offline[cuts[-1] :]])


def _pitch(subject: Subject, mel: Mel) -> torch.Tensor:
    return subject.acoustic.vocoder.source.pitch(*_lay_out(subject, Window(mel)))[: len(mel)].cpu()


def _lay_out(subject: Subject, window: Window) -> tuple[torch.Tensor, Timeline]:
    """Pack one window as the vocoder's inputs, on its device."""
    model = subject.acoustic
    mel, table = model.pack_windows(len(window.mel) + model.vocoder.geometry.gap, [window])
    return subject.tensor(mel), Timeline(subject.tensor(table))


def _decode(subject: Subject, pieces: list[Mel], is_whole: bool = True) -> Samples:
    """Vocode the pieces as a stream, which holds their end back unless they are the whole mel."""
    stream = subject.acoustic.new_stream()
    chunks = []
    for index, piece in enumerate(pieces):
        stream.push(piece, is_last=is_whole and index == len(pieces) - 1)
        chunks += [samples for _, samples in subject.acoustic.vocode([stream])]
    return np.concatenate(chunks)
