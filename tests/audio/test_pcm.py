import io
import subprocess
import sys
import wave

import numpy as np
import pytest

from cosyvoice_vllm.audio import complete_file, from_pcm, to_pcm, wav_file
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from tests.paths import ROOT

EVERY_LEVEL = np.arange(-32768, 32768, dtype="<i2")


def test_every_16_bit_level_survives_a_round_trip():
    data = EVERY_LEVEL.tobytes()
    assert to_pcm(from_pcm(data, Encoding.PCM_S16), Encoding.PCM_S16) == data


def test_16_bit_clips_and_float_is_exact():
    samples = np.array([-3, -1, 0.5, 1, 3], np.float32)
    linear = np.frombuffer(to_pcm(samples, Encoding.PCM_S16), "<i2")
    assert linear.tolist() == [-32768, -32768, 16384, 32767, 32767]
    assert (from_pcm(to_pcm(samples, Encoding.PCM_F32), Encoding.PCM_F32) == samples).all()


@pytest.mark.parametrize(
    ("encoding", "subtype", "silence"),
    [(Encoding.MULAW, "ULAW", b"\xff"), (Encoding.ALAW, "ALAW", b"\xd5")],
)
def test_g711_has_libsndfiles_levels_and_picks_the_nearest(encoding, subtype, silence):
    soundfile = pytest.importorskip("soundfile")
    codes = bytes(range(256))
    levels, _ = soundfile.read(
        io.BytesIO(codes), samplerate=8000, channels=1, format="RAW", subtype=subtype
    )
    assert (from_pcm(codes, encoding) == levels).all()
    samples = (EVERY_LEVEL[::7] / 32768).astype(np.float32)
    error = np.abs(from_pcm(to_pcm(samples, encoding), encoding) - samples)
    assert (error == np.abs(samples[:, None] - levels).min(axis=1)).all()
    assert to_pcm(np.zeros(1, np.float32), encoding) == silence


def test_wav_file_has_true_lengths():
    data = wav_file(EVERY_LEVEL.tobytes(), 22050)
    with wave.open(io.BytesIO(data)) as file:
        assert file.getparams()[:4] == (1, 2, 22050, 65536)
        assert file.readframes(65536) == EVERY_LEVEL.tobytes()
    assert int.from_bytes(data[4:8], "little") == len(data) - 8


def test_wrong_data_is_refused():
    with pytest.raises(InvalidRequestError, match="whole number"):
        from_pcm(b"abc", Encoding.PCM_S16)
    with pytest.raises(InvalidRequestError, match="pcm_s16"):
        from_pcm(b"ab", Encoding.MP3)
    for encoding in (Encoding.WAV, Encoding.FLAC):
        with pytest.raises(InvalidRequestError, match="header"):
            complete_file(bytes(100), encoding, 50)


BASE_INSTALL = """
import sys
sys.modules.update(av=None, soundfile=None, torch=None)
import numpy as np
from cosyvoice_vllm.audio import Encoder, complete_file
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import ConfigurationError

for encoding in (Encoding.PCM_S16, Encoding.PCM_F32, Encoding.WAV):
    encoder = Encoder(encoding, 24000, 24000)
    data = encoder.encode(np.zeros(10, np.float32)) + encoder.finish()
    print(len(complete_file(data, encoding, 10)))
try:
    Encoder(Encoding.MP3, 24000, 24000)
except ConfigurationError as error:
    print(error)
"""


def test_pcm_and_wav_need_only_numpy():
    output = subprocess.check_output([sys.executable, "-c", BASE_INSTALL], cwd=ROOT, text=True)
    assert output.split()[:3] == ["20", "40", "64"]
    assert "needs PyAV" in output
