"""Whether a file ends before its own structure says it should.

FFmpeg decodes what there is of such a file without complaint, and the transcript would then
hold words that the clip lacks. A length that a recorder left open promises nothing.
"""

from typing import Literal

# Recorders that cannot seek write 0, or a length near 2 or 4 GiB.
_OPEN_WAV_LENGTH = 0x7FFF0000
_OPEN_AIFF_LENGTH = 0x7F000000
_OGG_HEADER = 27
_MP4_AUDIO_BOXES = (b"moov", b"moof", b"mdat")
_EBML = b"\x1a\x45\xdf\xa3"
_SEGMENT = b"\x18\x53\x80\x67"
_ASF_HEADER = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")


def is_truncated(data: bytes) -> bool:
    if data[:4] == b"RIFF" and data[8:12] == b"WAVE":
        return _iff_end(data, b"data", "little", _OPEN_WAV_LENGTH) > len(data)
    if data[:4] == b"OggS":
        return _ogg_end(data) > len(data)
    if data[4:8] == b"ftyp":
        return _mp4_end(data) > len(data)
    if data[:4] == _EBML:
        return _webm_end(data) > len(data)
    if data[:4] == b"FORM":
        return _iff_end(data, b"SSND", "big", _OPEN_AIFF_LENGTH) > len(data)
    if data[:4] == b"caff":
        return _caf_end(data) > len(data)
    if data[:16] == _ASF_HEADER:
        return _asf_end(data) > len(data)
    if data[:3] == b"ID3" or data[:1] == b"\xff":
        return _mp3_end(data) > len(data)
    return False


def _iff_end(data: bytes, name: bytes, order: Literal["little", "big"], open_length: int) -> int:
    """Where the chunk of this name ends. WAV and AIFF lay out their chunks alike."""
    position = 12
    while position + 8 <= len(data):
        size = int.from_bytes(data[position + 4 : position + 8], order)
        if data[position : position + 4] == name:
            return position + 8 + size if size < open_length else 0
        position += 8 + size + size % 2
    return position


def _caf_end(data: bytes) -> int:
    position = 8
    while position + 12 <= len(data):
        size = int.from_bytes(data[position + 4 : position + 12], signed=True)
        if size < 0:  # left open
            break
        if data[position : position + 4] == b"data":
            return position + 12 + size
        position += 12 + size
    return position


def _asf_end(data: bytes) -> int:
    """Where the data object ends. It follows the header, and each has a size after its name."""
    start = int.from_bytes(data[16:24], "little")
    return start + int.from_bytes(data[start + 16 : start + 24], "little")


def _ogg_end(data: bytes) -> int:
    position = 0
    while data[position : position + 4] == b"OggS":
        table = position + _OGG_HEADER
        if table > len(data):
            return table
        body = table + data[table - 1]
        position = body + sum(data[table:body])
    return position


def _mp4_end(data: bytes) -> int:
    position = 0
    while position + 8 <= len(data):
        kind = data[position + 4 : position + 8]
        size = int.from_bytes(data[position : position + 4])
        if size == 1:
            size = int.from_bytes(data[position + 8 : position + 16])
        if size < 8:  # the box runs to the end of the file
            break
        if position + size > len(data) and kind not in _MP4_AUDIO_BOXES:  # an appended tag
            break
        position += size
    return position


def _webm_end(data: bytes) -> int:
    position = 0
    for element in (_EBML, _SEGMENT):
        if data[position : position + 4] != element or position + 4 >= len(data):
            break
        position += 4
        width = 9 - data[position].bit_length()
        all_ones = (1 << 7 * width) - 1
        size = int.from_bytes(data[position : position + width]) & all_ones
        if size == all_ones:  # left open
            break
        position += width + size
    return position


def _mp3_end(data: bytes) -> int:
    """Where the Xing header says that the file ends. Without one, it states no length."""
    start = 0
    if data[:3] == b"ID3":
        start = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(data[6:10])))
    for side_info in (9, 17, 32):
        tag = start + 4 + side_info
        if data[tag : tag + 4] in (b"Xing", b"Info"):
            flags = int.from_bytes(data[tag + 4 : tag + 8])
            count = tag + (12 if flags & 1 else 8)
            # Some encoders count the ID3 tag too, so `start` is not added.
            return int.from_bytes(data[count : count + 4]) if flags & 2 else 0
    return start
