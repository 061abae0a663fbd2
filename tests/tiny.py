"""A tiny CosyVoice3 on seeded weights. It makes noise, and takes clips as the demo model does."""

import shutil

from cosyvoice_vllm.checkpoint.cache import cached_folder
from cosyvoice_vllm.checkpoint.families import COSYVOICE3
from cosyvoice_vllm.tools.seeded.cosyvoice3 import Sizes
from cosyvoice_vllm.tools.seeded.folder import write_cosyvoice3_weights, write_settings
from tests.paths import DEMO

QWEN = {
    "vocab_size": 4096,  # so that no special token has an id of the demo model's text
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
}


def tiny_cosyvoice3():
    """Like the official folder, it has no spk2info.pt."""
    return cached_folder("tiny-cosyvoice3-3", _write, ["hift.pt"])


def _write(folder):
    write_settings(folder, COSYVOICE3, QWEN)
    (folder / "spk2info.pt").unlink()
    settings = folder / COSYVOICE3.yaml_file
    settings.write_text(settings.read_text().replace("heads: 16", "heads: 2"))
    shutil.copy(DEMO / "speech_tokenizer_v2.onnx", folder / "speech_tokenizer_v3.onnx")
    shutil.copy(DEMO / "campplus.onnx", folder)
    sizes = Sizes(flow_width=64, flow_layers=2, position_groups=4, vocoder_width=64)
    write_cosyvoice3_weights(folder, sizes)
