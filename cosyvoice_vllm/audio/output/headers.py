"""The lengths in WAV and FLAC headers, which a stream cannot know when it starts."""

import struct

from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError

_WAV = struct.Struct("<4sI8sIHHIIHH4sI")
_UNKNOWN = 0xFFFFFFFF
# The sample count is the low 36 bits of these bytes of FLAC's STREAMINFO block.
_FLAC_COUNT = slice(18, 26)
_FLAC_COUNT_BITS = 36


def wav_header(sample_rate: int, num_bytes: int = _UNKNOWN) -> bytes:
    """Return a header for 16-bit mono. The default length tells players to read to the end."""
    riff = (b"RIFF", min(num_bytes + _WAV.size - 8, _UNKNOWN))
    layout = (b"WAVEfmt ", 16, 1, 1, sample_rate, 2 * sample_rate, 2, 16)
    return _WAV.pack(*riff, *layout, b"data", min(num_bytes, _UNKNOWN))


def wav_file(pcm_s16: bytes, sample_rate: int) -> bytes:
    return wav_header(sample_rate, len(pcm_s16)) + pcm_s16


def complete_file(data: bytes, encoding: Encoding, num_samples: int) -> bytes:
    """An Encoder's joined output, with its length filled in.

    `num_samples` counts at the output rate. Only FLAC needs it: WAV's follows from its size.
    """
    if encoding == Encoding.WAV:
        if data[:4] != b"RIFF" or data[36:40] != b"data" or len(data) < _WAV.size:
            raise InvalidRequestError("the audio does not start with a streamed WAV header")
        return wav_file(data[_WAV.size :], int.from_bytes(data[24:28], "little"))
    if encoding == Encoding.FLAC:
        if data[:4] != b"fLaC" or len(data) < _FLAC_COUNT.stop:
            raise InvalidRequestError("the audio does not start with a FLAC header")
        layout = int.from_bytes(data[_FLAC_COUNT]) >> _FLAC_COUNT_BITS
        field = (layout << _FLAC_COUNT_BITS | num_samples).to_bytes(8)
        return data[: _FLAC_COUNT.start] + field + data[_FLAC_COUNT.stop :]
    return data
