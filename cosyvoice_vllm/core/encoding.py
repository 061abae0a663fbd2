"""Names of the audio encodings that a reply can have."""

from enum import StrEnum


class Encoding(StrEnum):
    """An audio format. All are mono. PCM and G.711 have no header, and are little-endian."""

    PCM_S16 = "pcm_s16"
    PCM_F32 = "pcm_f32"
    WAV = "wav"
    FLAC = "flac"
    MP3 = "mp3"
    OPUS = "opus"  # in Ogg
    AAC = "aac"  # in ADTS
    MULAW = "mulaw"
    ALAW = "alaw"
