"""The three spectrograms that are made from a clip. Each must match its model's training."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from cosyvoice_vllm.audio import Samples

ONNX_RATE = 16000  # of the speech tokenizer and the speaker model
_WINDOW = 400
_HOP = 160
_SLANEY_STEP = np.log(6.4) / 27

_Array = NDArray[np.floating]


@dataclass(frozen=True)
class MelSettings:
    """The flow's mel spectrogram, as the model folder describes it."""

    sample_rate: int = 24000
    n_fft: int = 1920
    hop_size: int = 480
    win_size: int = 1920
    num_mels: int = 80
    fmin: float = 0
    fmax: float = 8000


def prompt_mel(wav_24k: Samples, settings: MelSettings = MelSettings()) -> NDArray[np.float32]:
    """Compute the flow's mel spectrogram, as [frames, num_mels]."""
    n_fft = settings.n_fft
    hop = settings.hop_size
    margin = n_fft - settings.win_size
    window = np.pad(_periodic_hann(settings.win_size), (margin // 2, margin - margin // 2))
    frames = _frames(np.pad(wav_24k, (n_fft - hop) // 2, "reflect"), n_fft, hop)
    magnitude = np.sqrt(_power(frames * window, n_fft) + 1e-9)
    filters = _slaney_filters(
        settings.sample_rate, n_fft, settings.num_mels, settings.fmin, settings.fmax
    )
    return np.log(np.maximum(magnitude @ filters, 1e-5)).astype(np.float32)


def tokenizer_features(wav_16k: Samples) -> NDArray[np.float32]:
    """Compute Whisper's log-mel for the speech tokenizer, as [128, frames]."""
    frames = _frames(np.pad(wav_16k, _WINDOW // 2, "reflect"), _WINDOW, _HOP)[:-1]
    power = _power(frames * _periodic_hann(_WINDOW), _WINDOW)
    level = np.log10(np.maximum(power @ _slaney_filters(ONNX_RATE, _WINDOW, 128, 0, 8000), 1e-10))
    return np.ascontiguousarray((np.maximum(level, level.max() - 8).T + 4) / 4, np.float32)


def speaker_features(wav_16k: Samples) -> NDArray[np.float32]:
    """Compute Kaldi's filter bank less its mean, for the speaker model, as [frames, 80]."""
    n_fft = 512
    frames = _frames(wav_16k, _WINDOW, _HOP)
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames -= 0.97 * np.concatenate([frames[:, :1], frames[:, :-1]], axis=1)
    power = _power(frames * np.hanning(_WINDOW) ** 0.85, n_fft)
    edges = np.linspace(_kaldi_mel(20), _kaldi_mel(8000), 80 + 2)
    filters = _triangles(_kaldi_mel(np.fft.rfftfreq(n_fft, 1 / ONNX_RATE)), edges)
    level = np.log(np.maximum(power @ filters, 2.0**-23))
    return (level - level.mean(axis=0)).astype(np.float32)


def _frames(samples: Samples, size: int, hop: int) -> _Array:
    return sliding_window_view(samples.astype(np.float64), size)[::hop]


def _periodic_hann(size: int) -> _Array:
    return np.hanning(size + 1)[:-1]


def _power(frames: _Array, n_fft: int) -> _Array:
    return np.abs(np.fft.rfft(frames, n_fft)) ** 2


def _triangles(bins: _Array, edges: _Array) -> _Array:
    """Return triangular filters with a peak of 1, as [bins, edges - 2]."""
    rising = (bins[:, None] - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - bins[:, None]) / (edges[2:] - edges[1:-1])
    return np.minimum(rising, falling).clip(min=0)


def _slaney_filters(rate: int, n_fft: int, count: int, fmin: float, fmax: float) -> _Array:
    mels = np.linspace(_slaney_mel(fmin), _slaney_mel(fmax), count + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * _SLANEY_STEP))
    return _triangles(np.fft.rfftfreq(n_fft, 1 / rate), edges) * 2 / (edges[2:] - edges[:-2])


def _slaney_mel(hertz: float) -> float:
    return 3 * hertz / 200 if hertz < 1000 else 15 + np.log(hertz / 1000) / _SLANEY_STEP


def _kaldi_mel(hertz: ArrayLike) -> _Array:
    return 1127 * np.log1p(np.asarray(hertz) / 700)
