"""CosyVoice2's configuration, special ids, prompt layout and LM tables."""

import json
import math
from pathlib import Path

import torch
from torch import Tensor

from cosyvoice_vllm.checkpoint.config import (
    QWEN_FOLDER,
    FlowConfig,
    LmConfig,
    ModelConfig,
    SamplingConfig,
    Vocabulary,
    VocoderConfig,
)
from cosyvoice_vllm.checkpoint.hyperparameters import Hyperparameters
from cosyvoice_vllm.checkpoint.weights import Weights
from cosyvoice_vllm.core.errors import ModelFolderError

YAML_FILE = "cosyvoice2.yaml"


def vocabulary(num_speech: int, num_text: int) -> Vocabulary:
    """Speech, the outputs EOS, one unused and FILL, then text, then SOS and TASK.

    The two gaps around SOS and TASK keep the ids equal to those of upstream's vLLM port.
    """
    sos = num_speech + 3 + num_text + 1
    ids = {"sos": sos, "task": sos + 1, "eos": num_speech, "fill": num_speech + 2}
    return Vocabulary(num_speech, num_speech + 3, num_text, size=sos + 3, **ids)


def preamble(instruction: str | None) -> str | None:
    return instruction


def read_lm_tables(weights: Weights, config: LmConfig) -> tuple[Tensor, Tensor, Tensor]:
    num_outputs, width, gap = (
        config.vocabulary.num_outputs,
        config.width,
        torch.zeros(1, config.width),
    )
    inputs = [
        weights.take("speech_embedding.weight", num_outputs, width),
        weights.take("llm.model.model.embed_tokens.weight", config.vocabulary.num_text, width),
        gap,
        weights.take("llm_embedding.weight", 2, width),
        gap,
    ]
    head = weights.take("llm_decoder.weight", num_outputs, width)
    return torch.cat(inputs), head, weights.take("llm_decoder.bias", num_outputs)


def read_config(folder: Path) -> ModelConfig:
    values = Hyperparameters(folder / YAML_FILE)
    if not values.tag("flow").endswith(".CausalMaskedDiffWithXvec"):
        raise values.invalid("flow", "CosyVoice2's CausalMaskedDiffWithXvec")
    return ModelConfig(
        lm=_read_lm(values, folder / QWEN_FOLDER / "config.json"),
        flow=_read_flow(values),
        vocoder=_read_vocoder(values),
        prompt_mel={
            "sample_rate": values.count("feat_extractor.sampling_rate"),
            "fmin": int(values.number("feat_extractor.fmin")),
            **{
                name: values.count(f"feat_extractor.{name}")
                for name in ("n_fft", "hop_size", "win_size", "num_mels", "fmax")
            },
        },
    )


def _read_lm(values: Hyperparameters, qwen_file: Path) -> LmConfig:
    mix_ratio = values.counts("llm.mix_ratio")
    if len(mix_ratio) != 2:
        raise values.invalid("llm.mix_ratio", "two numbers")
    num_speech = values.count("llm.speech_token_size")
    window = values.count("llm.sampling.win_size")
    sampling = SamplingConfig(
        top_p=values.number("llm.sampling.top_p"),
        top_k=values.count("llm.sampling.top_k"),
        window=window,
        min_repeats=max(1, math.ceil(window * min(values.number("llm.sampling.tau_r"), 2))),
        num_speech=num_speech,
        eos=num_speech,
    )
    try:
        qwen = json.loads(qwen_file.read_bytes())
        return LmConfig(
            vocabulary=vocabulary(num_speech, int(qwen["vocab_size"])),
            sampling=sampling,
            mix_ratio=(mix_ratio[0], mix_ratio[1]),
            width=int(qwen["hidden_size"]),
            mlp_width=int(qwen["intermediate_size"]),
            num_layers=int(qwen["num_hidden_layers"]),
            num_heads=int(qwen["num_attention_heads"]),
            num_kv_heads=int(qwen["num_key_value_heads"]),
            norm_eps=float(qwen["rms_norm_eps"]),
            rope_base=float(qwen.get("rope_parameters", qwen)["rope_theta"]),
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise ModelFolderError(f"{qwen_file} is not a Qwen2 configuration ({error!r}).") from error


def _read_flow(values: Hyperparameters) -> FlowConfig:
    solver, estimator = "flow.decoder.cfm_params.content", "flow.decoder.estimator"
    for key, only in (
        (f"{solver}.solver", "euler"),
        (f"{solver}.t_scheduler", "cosine"),
        (f"{estimator}.act_fn", "gelu"),
    ):
        if values.text(key) != only:
            raise values.invalid(key, only)
    flow = FlowConfig(
        block_tokens=values.count("flow.encoder.static_chunk_size"),
        lookahead_tokens=values.count("flow.pre_lookahead_len"),
        frames_per_token=values.count("flow.token_mel_ratio"),
        num_mels=values.count("flow.output_size"),
        embedding_size=values.count("flow.spk_embed_dim"),
        estimator_heads=values.count(f"{estimator}.num_heads"),
        guidance=values.number(f"{solver}.inference_cfg_rate"),
    )
    if flow.frames_per_token != 2:
        raise values.invalid("flow.token_mel_ratio", "2")
    if values.count(f"{estimator}.static_chunk_size") != flow.block_frames:
        raise values.invalid(f"{estimator}.static_chunk_size", "twice the encoder's")
    return flow


def _read_vocoder(values: Hyperparameters) -> VocoderConfig:
    return VocoderConfig(
        sample_rate=values.count("hift.sampling_rate"),
        upsample_rates=values.counts("hift.upsample_rates"),
        n_fft=values.count("hift.istft_params.n_fft"),
        hop=values.count("hift.istft_params.hop_len"),
        dilations=values.count_rows("hift.resblock_dilation_sizes"),
        source_dilations=values.count_rows("hift.source_resblock_dilation_sizes"),
        sine_amplitude=values.number("hift.nsf_alpha"),
        noise_deviation=values.number("hift.nsf_sigma"),
        voiced_threshold=values.number("hift.nsf_voiced_threshold"),
        slope=values.number("hift.lrelu_slope"),
        limit=values.number("hift.audio_limit"),
    )
