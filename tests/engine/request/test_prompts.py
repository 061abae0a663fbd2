"""Each mode's LM input, from text, against the layouts in lm.npz."""

import numpy as np
import pytest

from cosyvoice_vllm.checkpoint.families import COSYVOICE2, FAMILIES
from cosyvoice_vllm.core.options import Interleaving, Mode, Options
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.engine.request.prompts import flow_voice, lm_prompt, resolve_mode
from cosyvoice_vllm.lm.interleaver import Interleaver
from cosyvoice_vllm.text import Tokenizer, split_text
from tests.paths import GOLDEN, external

LM = np.load(GOLDEN / "lm.npz")
VOICE = Voice(
    np.ones(192, np.float32),
    LM["zero_shot.prompt_speech_token"],
    np.ones((174, 80), np.float32),
    transcript=str(LM["zero_shot.prompt_text"]),
)


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer(external("reference/model_files/CosyVoice-BlankEN"))


@pytest.mark.parametrize(
    ("case", "options", "num_flow_tokens"),
    [
        ("sft", {"mode": "speaker"}, 0),
        ("zero_shot", {}, 87),
        ("cross_lingual", {"mode": "cross_lingual"}, 87),
        ("instruct2", {"instruction": "用四川话说这句话"}, 87),
        ("instruct2", {"instruction": "用四川话说这句话<|endofprompt|>"}, 87),
    ],
)
def test_the_layout_of_each_mode(tokenizer, case, options, num_flow_tokens):
    config, options = (
        COSYVOICE2.read_config(external("reference/model_files")).lm,
        Options(**options),
    )
    mode = resolve_mode(options, VOICE)
    interleaver = Interleaver(
        config,
        lm_prompt(mode, VOICE, options, tokenizer, FAMILIES[0].prompt_format),
        Interleaving.AUTO,
    )
    (segment,) = split_text(str(LM[f"{case}.text"]))
    interleaver.add_text(tokenizer.encode(segment.text), is_last=True)
    offsets = np.array([config.vocabulary.sos, config.vocabulary.text_offset, 0])
    expected = offsets[LM[f"{case}.input_table"]] + LM[f"{case}.input_id"]
    assert interleaver.whole_request(0).prompt == tuple(expected)
    assert len(flow_voice(mode, VOICE).tokens) == num_flow_tokens


def test_auto_takes_the_most_that_the_voice_holds():
    without_text = Voice(VOICE.embedding, VOICE.tokens, VOICE.mel)
    embedding = Voice(VOICE.embedding, VOICE.tokens[:0], VOICE.mel[:0])
    modes = [resolve_mode(Options(), voice) for voice in (VOICE, without_text, embedding)]
    assert modes == [Mode.ZERO_SHOT, Mode.CROSS_LINGUAL, Mode.SPEAKER]
