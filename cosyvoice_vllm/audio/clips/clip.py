"""Reads a user's recording and judges whether it can be used."""

from dataclasses import dataclass

import numpy as np

from cosyvoice_vllm.audio.pcm import Samples
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.extras import require_pyav

MIN_SECONDS = 0.5
_FRAME_SECONDS = 0.02
_SILENCE_DBFS = -55
_PAUSE_DB = -30  # against the loudest frame
_WIDE_BAND_RATE = 16000
# Wide-band speech has up to 30 dB less energy in the upper band, and telephone speech none.
_TELEPHONE_BAND = (1000, 3400)
_UPPER_BAND = (5000, 8000)
_NARROW_BAND_DB = -42
# The mean against the louder channel. It loses at most 6 dB unless the two oppose each other.
_CANCELLED_DB = -9
_OVERSHOOT = 2.0  # a lossy codec can pass full scale, but not by this much


@dataclass(frozen=True, eq=False)
class Clip:
    samples: Samples
    sample_rate: int
    warnings: tuple[str, ...] = ()

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.sample_rate

    @property
    def speaking_seconds(self) -> float:
        """The length without pauses."""
        power = _frames(self.samples, self.sample_rate).var(axis=1)
        return float((power > power.max() * 10 ** (_PAUSE_DB / 10)).sum()) * _FRAME_SECONDS


def read_clip(data: bytes, *, max_seconds: float = 30.0, spare_seconds: float = 0.0) -> Clip:
    """Decode an audio file to mono at its own rate, or say why not.

    `spare_seconds` more are read for a caller who cuts silences, and checks the length after that.
    """
    if not data:
        raise InvalidRequestError("the clip is empty")
    require_pyav("reading a clip")
    from cosyvoice_vllm.audio.clips.decoding import decode

    decoded, rate, warnings = decode(data, max_seconds, spare_seconds)
    if len(decoded) < MIN_SECONDS * rate:
        raise InvalidRequestError(
            f"the clip lasts {len(decoded) / rate:.2f} s; the minimum is {MIN_SECONDS:g} s"
        )
    if not np.isfinite(decoded).all():
        raise InvalidRequestError("the clip has samples that are NaN or infinite")
    if (peak := np.abs(decoded).max()) > _OVERSHOOT:
        decoded = decoded / peak
        warnings.append(f"the clip peaks at {peak:.3g} times full scale and was turned down")
    mono = decoded.mean(axis=1)
    powers = decoded.var(axis=0)
    if mono.var() < powers.max() * 10 ** (_CANCELLED_DB / 10):
        mono = decoded[:, powers.argmax()]
        warnings.append("the clip's two channels cancel each other, so only the louder was used")
    samples = mono.clip(-1, 1).astype(np.float32)

    frames = _frames(samples, rate)
    if frames.var(axis=1).max() < 10 ** (_SILENCE_DBFS / 10):
        raise InvalidRequestError(f"the clip is silent: no part of it reaches {_SILENCE_DBFS} dBFS")
    if rate < _WIDE_BAND_RATE or _lacks_upper_band(frames, rate):
        cause = f"sampled at {rate} Hz" if rate < _WIDE_BAND_RATE else "no sound above 5 kHz"
        warnings.append(
            f"the clip is narrow-band ({cause}), so the voice may sound muffled; "
            "a recording made at 16 kHz or more is better"
        )
    return Clip(samples, rate, tuple(warnings))


def _frames(samples: Samples, rate: int) -> Samples:
    size = round(_FRAME_SECONDS * rate)
    return samples[: len(samples) // size * size].reshape(-1, size)


def _lacks_upper_band(frames: Samples, rate: int) -> bool:
    size = frames.shape[1]
    power = (np.abs(np.fft.rfft(frames * np.hanning(size).astype(np.float32))) ** 2).sum(axis=0)
    hertz = np.fft.rfftfreq(size, 1 / rate)
    lower, upper = (
        power[(hertz >= low) & (hertz < high)].sum() for low, high in (_TELEPHONE_BAND, _UPPER_BAND)
    )
    return bool(upper < lower * 10 ** (_NARROW_BAND_DB / 10))
