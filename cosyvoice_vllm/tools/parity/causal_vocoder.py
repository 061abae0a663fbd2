"""CosyVoice3's vocoder, whose noise is upstream's and whose chunks upstream joins exactly too."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from cosyvoice_vllm.acoustic.batching import Mel
from cosyvoice_vllm.acoustic.timeline import Window
from cosyvoice_vllm.tools.parity import gates, vocoder
from cosyvoice_vllm.tools.parity.flow import incremental_mel, offline_mel, read_inputs
from cosyvoice_vllm.tools.parity.gates import Comparison, compare
from cosyvoice_vllm.tools.parity.golden import Golden
from cosyvoice_vllm.tools.parity.subject import Subject

_NOISE_SHAPE = 7_200_000, 9
_STREAMED_CASE = "unaligned"  # of flow.npz, which token2wav.npz goes on from


def check_vocoder(subject: Subject, golden: Golden) -> Iterator[Comparison]:
    """Compare CosyVoice3's vocoder with hift.npz."""
    yield from _check_noise(subject, golden)
    yield from vocoder.check_vocoder(subject, golden, has_noise=True)
    if not golden.has("mel", "wav", "partial_frames", "partial_samples"):
        return
    for frames, count in zip(golden["partial_frames"], golden["partial_samples"], strict=True):
        ours = vocoder.decode(subject, [golden["mel"].T[:frames]], is_whole=False)[:count]
        name = golden.name(f"wav from the first {frames} frames")
        gate = subject.gates.short_wave
        dtype = subject.acoustic.vocoder.dtype
        yield compare(name, ours, golden["wav"][:count], gate, dtype)


def check_tokens_to_samples(subject: Subject, golden: Golden) -> Iterator[Comparison]:
    """Compare with upstream's stream: blocks under the streaming mask, then the rest without."""
    stream = golden / "stream"
    flow_file = golden.path.with_name("flow.npz")
    if not (stream.has("flow_calls") and flow_file.exists()):
        return
    case = Golden(flow_file) / _STREAMED_CASE
    config = subject.folder.config.flow
    counts = stream["flow_calls"][:-1, 0].tolist()
    cuts = [(count - config.lookahead_tokens) * config.frames_per_token for count in counts]
    dtype = subject.acoustic.vocoder.dtype
    if cuts and case.has(last_chunk := f"chunk{len(cuts) - 1}.mel", "offline.mel"):
        mel = _joined(case[last_chunk].T, case["offline.mel"].T, cuts)
        if stream.has("f0"):
            yield stream.compare("f0", _pitch(subject, mel), gates.PITCH)
        if stream.has("wav"):
            ours = vocoder.decode(subject, np.split(mel, cuts))
            name = stream.name("wav in chunks")
            yield compare(name, ours, stream["wav"], gates.WAVE_FROM_MEL, dtype)
    inputs = read_inputs(case)
    if cuts and inputs and stream.has("f0") and subject.hardware.acoustic_dtype == torch.float32:
        voice, tokens = inputs
        streamed = incremental_mel(subject, voice, tokens[: counts[-1]])
        pitch = _pitch(subject, _joined(streamed, offline_mel(subject, voice, tokens), cuts))
        yield compare(stream.name("f0 from tokens"), pitch, stream["f0"], gates.PITCH_FROM_TOKENS)


def _check_noise(subject: Subject, golden: Golden) -> Iterator[Comparison]:
    if not any(map(golden.has, ("noise_head", "noise_tail", "noise_sha256"))):
        return
    noise = subject.acoustic.vocoder.source.draw_noise(*_NOISE_SHAPE).numpy()
    if golden.has("noise_head"):
        yield golden.compare("noise_head", noise[: len(golden["noise_head"])], gates.EXACT)
    if golden.has("noise_tail"):
        yield golden.compare("noise_tail", noise[-len(golden["noise_tail"]) :], gates.EXACT)
    if golden.has("noise_sha256"):
        is_same = hashlib.sha256(noise.data).hexdigest() == str(golden["noise_sha256"])
        yield compare(golden.name("noise_sha256"), is_same, True, gates.EXACT)


def _joined(streamed: Mel, offline: Mel, cuts: Sequence[int]) -> Mel:
    return np.concatenate([streamed[: cuts[-1]], offline[cuts[-1] :]])


def _pitch(subject: Subject, mel: Mel) -> torch.Tensor:
    source = subject.acoustic.vocoder.source
    return source.pitch(*vocoder.lay_out(subject, Window(mel)))[: len(mel)].cpu()
