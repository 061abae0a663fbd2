"""Says what differs between the generations of CosyVoice. Each is a row here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from cosyvoice_vllm.checkpoint import sections
from cosyvoice_vllm.checkpoint.config import FlowConfig, ModelConfig, SilenceConfig, Vocabulary
from cosyvoice_vllm.checkpoint.hyperparameters import Hyperparameters
from cosyvoice_vllm.checkpoint.prompt_format import PromptFormat, SystemPromptFormat
from cosyvoice_vllm.checkpoint.sections import ESTIMATOR

# Until April 2025 CosyVoice2's file had CosyVoice 1's name, and these two values were in its code.
OLD_YAML_FILE = "cosyvoice.yaml"
_OLD_MIX_RATIO = (5, 15)
_OLD_BLOCK_TOKENS = 50

_NUM_CONTROL = 200  # CosyVoice3's outputs after the speech tokens, of which four have a meaning
_SILENT_TOKENS = frozenset({1, 2, 28, 29, 55, 248, 494, 2241, 2242, 2322, 2323})  # CosyVoice3's


@dataclass(frozen=True, eq=False)
class Family:
    """Describes one generation of CosyVoice: its files, its token ids and its networks."""

    name: str
    repository: str  # the official one on Hugging Face
    revision: str  # of that repository, whose files' names and shapes this code is written for
    yaml_file: str  # which tells a folder's family
    classes: Mapping[str, str]  # the names of upstream's classes, by their keys in that file
    clip_models: tuple[str, str]  # the ONNX files of the speech tokenizer and the speaker model
    tokenizer_bytes: int  # the size of the official speech tokenizer's file
    vocabulary: Callable[[int, int], Vocabulary]  # from the numbers of speech and text tokens
    has_head_bias: bool
    read_flow: Callable[[Hyperparameters], FlowConfig]
    silence: SilenceConfig
    prompt_format: PromptFormat
    has_extended_text: bool  # phoneme tags, five more languages, and Japanese as katakana
    # The parts of the flow and the vocoder: see `acoustic.model.Networks`. They are given by name,
    # since their package imports this one.
    networks: str

    def read_config(self, folder: Path) -> ModelConfig:
        """Read the model's sizes, its special ids and its prompt's mel settings from a folder."""
        is_old = not (folder / self.yaml_file).exists()
        values = Hyperparameters(folder / (OLD_YAML_FILE if is_old else self.yaml_file))
        for key, name in self.classes.items():
            if not values.is_class(key, name):
                raise values.invalid(key, f"{self.name}'s {name}")
        lacks_ratio = is_old and not values.has("llm.mix_ratio")
        mix_ratio = _OLD_MIX_RATIO if lacks_ratio else sections.read_mix_ratio(values)
        return ModelConfig(
            lm=sections.read_lm(values, self.vocabulary, mix_ratio),
            flow=self.read_flow(values),
            vocoder=sections.read_vocoder(values),
            prompt_mel=sections.read_prompt_mel(values),
            silence=self.silence,
        )


def _cosyvoice2_vocabulary(num_speech: int, num_text: int) -> Vocabulary:
    """Number speech, the outputs EOS, one unused and FILL, then text, then SOS and TASK.

    The two gaps around SOS and TASK keep the ids equal to those of upstream's vLLM port.
    """
    sos = num_speech + 3 + num_text + 1
    ids = {"sos": sos, "task": sos + 1, "eos": num_speech, "fill": num_speech + 2}
    return Vocabulary(num_speech, num_speech + 3, num_text, size=sos + 3, **ids)


def _cosyvoice3_vocabulary(num_speech: int, num_text: int) -> Vocabulary:
    """Number speech, then SOS, EOS, TASK, FILL and the unused outputs, then text."""
    num_outputs = num_speech + _NUM_CONTROL
    sos, eos, task, fill = range(num_speech, num_speech + 4)
    size = num_outputs + num_text
    return Vocabulary(num_speech, num_outputs, num_text, size, sos, task, eos, fill)


def _read_cosyvoice2_flow(values: Hyperparameters) -> FlowConfig:
    values.expect(f"{ESTIMATOR}.act_fn", "gelu")
    heads = values.count(f"{ESTIMATOR}.num_heads")
    key = "flow.encoder.static_chunk_size"
    if values.path.name == OLD_YAML_FILE and not values.has(key):
        return sections.read_flow(values, _OLD_BLOCK_TOKENS, heads)
    flow = sections.read_flow(values, values.count(key), heads)
    if values.count(f"{ESTIMATOR}.static_chunk_size") != flow.block_frames:
        raise values.invalid(f"{ESTIMATOR}.static_chunk_size", "twice the encoder's")
    return flow


def _read_cosyvoice3_flow(values: Hyperparameters) -> FlowConfig:
    key = f"{ESTIMATOR}.static_chunk_size"
    block_tokens, odd = divmod(values.count(key), 2)
    if odd:
        raise values.invalid(key, "the frames of a whole number of tokens")
    return sections.read_flow(values, block_tokens, values.count(f"{ESTIMATOR}.heads"))


COSYVOICE2 = Family(
    name="CosyVoice2",
    repository="FunAudioLLM/CosyVoice2-0.5B",
    revision="eec1ae6c79877dbd9379285cf8789c9e0879293d",
    yaml_file="cosyvoice2.yaml",
    classes={"flow": "CausalMaskedDiffWithXvec"},
    clip_models=("speech_tokenizer_v2.onnx", "campplus.onnx"),
    tokenizer_bytes=496_082_973,
    vocabulary=_cosyvoice2_vocabulary,
    has_head_bias=True,
    read_flow=_read_cosyvoice2_flow,
    silence=SilenceConfig(),
    prompt_format=PromptFormat(),
    has_extended_text=False,
    networks="cosyvoice_vllm.acoustic.cosyvoice2:NETWORKS",
)
COSYVOICE3 = Family(
    name="CosyVoice3",
    repository="FunAudioLLM/Fun-CosyVoice3-0.5B-2512",
    revision="29e01c4e8d000f4bcd70751be16fa94bf3d85a18",
    yaml_file="cosyvoice3.yaml",
    classes={"flow": "CausalMaskedDiffWithDiT", "hift": "CausalHiFTGenerator"},
    clip_models=("speech_tokenizer_v3.onnx", "campplus.onnx"),
    tokenizer_bytes=969_451_503,
    vocabulary=_cosyvoice3_vocabulary,
    has_head_bias=False,
    read_flow=_read_cosyvoice3_flow,
    silence=SilenceConfig(_SILENT_TOKENS, max_run=5),
    prompt_format=SystemPromptFormat(),
    has_extended_text=True,
    networks="cosyvoice_vllm.acoustic.cosyvoice3:NETWORKS",
)
FAMILIES = (COSYVOICE2, COSYVOICE3)
