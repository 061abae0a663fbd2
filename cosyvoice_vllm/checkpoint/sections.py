"""Reads the sections of the model's YAML file that all generations share."""

import json
import math
from collections.abc import Callable

from cosyvoice_vllm.checkpoint.config import (
    QWEN_FOLDER,
    FlowConfig,
    LmConfig,
    SamplingConfig,
    Vocabulary,
    VocoderConfig,
)
from cosyvoice_vllm.checkpoint.hyperparameters import Hyperparameters
from cosyvoice_vllm.core.errors import ModelFolderError

ESTIMATOR = "flow.decoder.estimator"
_SOLVER = "flow.decoder.cfm_params.content"


def read_mix_ratio(values: Hyperparameters) -> tuple[int, int]:
    ratio = values.counts("llm.mix_ratio")
    if len(ratio) != 2:
        raise values.invalid("llm.mix_ratio", "two numbers")
    return ratio[0], ratio[1]


def read_lm(
    values: Hyperparameters,
    make_vocabulary: Callable[[int, int], Vocabulary],
    mix_ratio: tuple[int, int],
) -> LmConfig:
    """Read the LM's settings from the YAML file, and from Qwen2's config.json beside it."""
    num_speech = values.count("llm.speech_token_size")
    qwen_file = values.path.parent / QWEN_FOLDER / "config.json"
    try:
        qwen = json.loads(qwen_file.read_bytes())
        vocabulary = make_vocabulary(num_speech, int(qwen["vocab_size"]))
        sizes = {
            "width": int(qwen["hidden_size"]),
            "mlp_width": int(qwen["intermediate_size"]),
            "num_layers": int(qwen["num_hidden_layers"]),
            "num_heads": int(qwen["num_attention_heads"]),
            "num_kv_heads": int(qwen["num_key_value_heads"]),
        }
        norm_eps = float(qwen["rms_norm_eps"])
        rope_base = float(qwen.get("rope_parameters", qwen)["rope_theta"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise ModelFolderError(f"{qwen_file} is not a Qwen2 configuration ({error!r}).") from error
    sampling = _read_sampling(values, vocabulary)
    return LmConfig(
        vocabulary, sampling, mix_ratio, **sizes, norm_eps=norm_eps, rope_base=rope_base
    )


def _read_sampling(values: Hyperparameters, vocabulary: Vocabulary) -> SamplingConfig:
    window = values.count("llm.sampling.win_size")
    return SamplingConfig(
        top_p=values.number("llm.sampling.top_p"),
        top_k=values.count("llm.sampling.top_k"),
        window=window,
        min_repeats=max(1, math.ceil(window * min(values.number("llm.sampling.tau_r"), 2))),
        num_speech=vocabulary.num_speech,
        eos=vocabulary.eos,
    )


def read_flow(values: Hyperparameters, block_tokens: int, estimator_heads: int) -> FlowConfig:
    values.expect(f"{_SOLVER}.solver", "euler")
    values.expect(f"{_SOLVER}.t_scheduler", "cosine")
    if values.count("flow.token_mel_ratio") != 2:
        raise values.invalid("flow.token_mel_ratio", "2")
    return FlowConfig(
        block_tokens=block_tokens,
        lookahead_tokens=values.count("flow.pre_lookahead_len"),
        frames_per_token=2,
        num_mels=values.count("flow.output_size"),
        embedding_size=values.count("flow.spk_embed_dim"),
        estimator_heads=estimator_heads,
        guidance=values.number(f"{_SOLVER}.inference_cfg_rate"),
    )


def read_vocoder(values: Hyperparameters) -> VocoderConfig:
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


def read_prompt_mel(values: Hyperparameters) -> dict[str, int]:
    """Read the settings of a prompt's mel. Without an `fmax`, it spans the whole spectrum."""
    rate = values.count("feat_extractor.sampling_rate")
    is_whole = values.is_null("feat_extractor.fmax")
    sizes = ("n_fft", "hop_size", "win_size", "num_mels")
    return {
        "sample_rate": rate,
        "fmin": int(values.number("feat_extractor.fmin")),
        "fmax": rate // 2 if is_whole else values.count("feat_extractor.fmax"),
        **{name: values.count(f"feat_extractor.{name}") for name in sizes},
    }
