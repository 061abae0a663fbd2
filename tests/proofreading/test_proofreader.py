"""Hearing many segments at once, with a stand-in recogniser and with Whisper."""

import asyncio

import numpy as np
import pytest
import soundfile

from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.proofreading.proofreader import Proofreader, Recording
from cosyvoice_vllm.proofreading.recogniser import Recogniser
from tests.listening import SENTENCES
from tests.paths import DEMO
from tests.proofreading.stand_in import RATE, ToneRecogniser, tones


def test_waiting_segments_share_windows_and_only_doubtful_ones_are_heard_alone():
    recogniser = ToneRecogniser()
    proofreader = Proofreader(recogniser)
    said = [text.replace("small boats at ", "") for text in SENTENCES]
    pairs = zip(SENTENCES, said, strict=True)
    recordings = [Recording(text, "en", tones(spoken), RATE) for text, spoken in pairs]

    async def check_all():
        return await asyncio.gather(*map(proofreader.check, recordings))

    results = asyncio.run(check_all())
    found = {index: result.describe() for index, result in enumerate(results) if result}
    assert found == {6: 'missing "small boats at"'}
    windows, alone = recogniser.calls
    assert (len(windows), len(alone)) == (3, 1)
    assert max(windows) <= 30 * RATE


def test_each_language_is_heard_as_itself():
    recogniser = ToneRecogniser()
    texts = {"en": "Good morning.", "de": "Guten Morgen."}
    recordings = [Recording(text, code, tones(text), RATE) for code, text in texts.items()]
    assert Proofreader(recogniser).check_all(recordings) == [None, None]
    assert sorted(recogniser.languages) == ["de", "en"]


def test_whisper_finds_a_lost_ending_and_invents_nothing_for_silence():
    def clip(voice, more=""):
        samples, rate = soundfile.read(DEMO / f"prompts/{voice}.wav", dtype="float32")
        return Recording((DEMO / f"prompts/{voice}.txt").read_text() + more, "en", samples, rate)

    whole = clip("rms")
    recogniser = Recogniser("openai/whisper-tiny")
    results = Proofreader(recogniser).check_all([whole, clip("slt", " Then we went home.")])
    assert [result and result.describe() for result in results] == [
        None,
        'missing "Then we went home"',
    ]
    silences = [np.zeros(0, np.float32), np.zeros(RATE, np.float32)]
    assert recogniser.transcribe(silences, RATE, "en") == ["", ""]


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(ConfigurationError, match="cannot be loaded"):
        Recogniser(str(tmp_path))
