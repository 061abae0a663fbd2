"""Seeded stand-in weights with the names and shapes of the official models.

A tensor depends only on (model, seed, name, shape). The bits come from SHAKE-128 and pass through
single IEEE float32 multiplications and additions, so no library or platform can change them.
The scales keep every layer well-conditioned and visible in the output. The audio is not speech.
Any change to the numbers in this file invalidates tests/golden/ and tests/golden3/.
"""

import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

PARTS = ("llm", "flow", "hift")
TIED = {"llm.model.lm_head.weight": "llm.model.model.embed_tokens.weight"}
NUM_SPEECH = 6561

Array = NDArray[np.float32]

# (pattern, mean, standard deviation); the first match wins.
_ABSOLUTE: tuple[tuple[str, float, float], ...] = (
    # Language model
    (r"embed_tokens|^llm_embedding|^speech_embedding", 0.0, 0.05),
    (r"[qk]_proj\.bias", 0.0, 0.5),
    (r"^llm_decoder\.bias", 0.0, 0.5),
    # Flow. The norms after the two input projections are followed by a factor of sqrt(512).
    (r"^input_embedding", 0.0, 1.0),
    (r"^spk_embed_affine_layer\.weight", 0.0, 2.0),
    (r"embed\.out\.1\.weight", 0.05, 0.01),
    (r"embed\.out\.1\.bias", 0.0, 0.005),
    (r"pos_bias_[uv]", 0.0, 0.5),
    (r"final_proj\.bias", -5.0, 1.0),
    (r"(norm\w*|block\.2)\.weight", 1.0, 0.2),
    # Pitch predictor. Positive means make pitch follow loudness, so quiet frames are unvoiced.
    (r"condnet\.0\..*original0", 0.2, 0.02),
    (r"condnet\.0\..*original1", 0.03, 0.1),
    (r"condnet\.0\.bias", 6.2, 0.1),
    (r"condnet\.8\..*original0", 1.0, 0.1),
    (r"condnet\.8\..*original1", 0.012, 0.1),
    (r"condnet.*original0", 0.6, 0.06),
    (r"condnet.*original1", 0.005, 0.1),
    (r"classifier\.weight", 0.022, 0.015),
    (r"classifier\.bias", 11.0, 0.1),
    # Vocoder. With weight norm, original0 is the gain and the scale of original1 cancels.
    (r"^conv_pre\..*original0", 0.2, 0.03),
    (r"^ups\..*original0", 1.4, 0.2),
    (r"convs1\..*original0", 0.8, 0.1),
    (r"convs2\..*original0", 0.35, 0.05),
    (r"^conv_post\..*original0", 0.4, 0.05),
    (r"^conv_post\.bias", -0.3, 0.2),
    (r"original1", 0.0, 0.1),
    (r"\.alpha", 1.0, 0.3),
    (r"l_linear\.weight", 0.0, 1.0),
    (r"l_linear\.bias", 0.0, 0.02),
    (r"\.bias", 0.0, 0.1),
)

# (pattern, gain) for the remaining matrices and kernels: deviation = gain / sqrt(fan-in).
_GAIN: tuple[tuple[str, float], ...] = (
    (r"[qk]_proj", 1.3),
    (r"o_proj", 0.02),
    (r"down_proj", 0.03),
    (r"^llm_decoder", 3.5),
    (r"linear_[qk]\.|linear_pos", 1.2),
    (r"linear_out|feed_forward\.w_2", 0.6),
    (r"^encoder_proj", 3.0),
    (r"to_[qk]\.", 1.4),
    (r"to_out", 0.4),
    (r"ff\.net\.2", 0.4),
    (r"res_conv", 0.9),
    (r"final_proj", 2.0),
    (r"", 1.0),
)

# CosyVoice3 tries these before the tables above.
_THIRD_ABSOLUTE: tuple[tuple[str, float, float], ...] = (
    (r"^input_embedding", 0.0, 2.0),
    (r"proj_out\.bias", -5.0, 1.0),
    (r"condnet\.0\.bias", 7.15, 0.1),
    (r"^ups\..*original0", 0.9, 0.13),
)
_THIRD_GAIN: tuple[tuple[str, float], ...] = (
    (r"input_embed\.proj", 0.5),
    (r"time_mlp\.2", 2.0),
    (r"to_out", 1.0),
    (r"ff\.ff\.2", 0.8),
    (r"proj_out", 2.0),
)


def noise(name: str, shape: Sequence[int], seed: int = 0) -> Array:
    """Return uniform values with mean 0 and variance 1."""
    key = f"{seed}|{name}|{'x'.join(map(str, shape))}".encode()
    bits = np.frombuffer(hashlib.shake_128(key).digest(2 * math.prod(shape)), dtype="<u2")
    values = bits.astype(np.float32).reshape(tuple(shape))
    values -= np.float32(32767.5)
    values *= np.float32(math.sqrt(12.0) / 65536.0)
    return values


def _moments(name: str, shape: Sequence[int], is_third: bool) -> tuple[float, float]:
    for pattern, mean, deviation in (*(_THIRD_ABSOLUTE if is_third else ()), *_ABSOLUTE):
        if re.search(pattern, name):
            return mean, deviation
    gains = (*(_THIRD_GAIN if is_third else ()), *_GAIN)
    gain = next(gain for pattern, gain in gains if re.search(pattern, name))
    return 0.0, gain / math.sqrt(math.prod(shape[1:]))


def tensor(name: str, shape: Sequence[int], seed: int = 0, is_third: bool = False) -> torch.Tensor:
    """Return the float32 checkpoint tensor of this name, for CosyVoice2 or else CosyVoice3."""
    if name.endswith("rotary_embed.inv_freq"):  # a constant, and no weight
        return torch.tensor([10000.0 ** (-pair / shape[0]) for pair in range(shape[0])])
    mean, deviation = _moments(name, shape, is_third)
    values = noise(name, shape, seed)
    values *= np.float32(deviation)
    values += np.float32(mean)
    # Sampling ends by itself now and then, and does not draw the other ids above speech.
    if name == "llm_decoder.weight":
        values[NUM_SPEECH:] *= np.float32(0.25)
        if is_third:  # whose head has no bias: a constant first channel stands in for one
            values[NUM_SPEECH:, 0] = -4.0
            values[NUM_SPEECH + 1, 0] = 4.0
    elif name == "speech_embedding.weight" and is_third:
        values[:, 0] = 0.4
    elif name == "llm_decoder.bias":
        values[NUM_SPEECH:] = (10.0, -10.0, -10.0)
    elif name.endswith(("final_proj.weight", "proj_out.weight")):
        # A part common to all mel bins makes loudness, and with it pitch, vary over time.
        values += noise(name, (1, *shape[1:]), seed) * np.float32(0.04 if is_third else 0.08)
    return torch.from_numpy(values)


def state_dict(
    shapes: Mapping[str, Sequence[int]], seed: int = 0, is_third: bool = False
) -> dict[str, torch.Tensor]:
    """Return the content of a checkpoint. Tied tensors share storage, as in the official file."""
    own = {name: tensor(name, shapes[name], seed, is_third) for name in shapes if name not in TIED}
    return {name: own[TIED.get(name, name)] for name in shapes}


def cosyvoice2_shapes(part: str) -> dict[str, list[int]]:
    return json.loads((Path(__file__).parent / "shapes" / f"{part}.json").read_bytes())
