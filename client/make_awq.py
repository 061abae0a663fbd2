"""Quantise a model's LM with AWQ into MODEL_DIR/llm-awq, for `--quantization awq`.

It calibrates on what a server of that model says for each line of a text file. llm-compressor and
vLLM pin different versions, so run it in an environment with llmcompressor and the base install.
"""

import argparse
from pathlib import Path

import torch
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import QuantizationModifier
from llmcompressor.modifiers.transform.awq import AWQModifier
from transformers import AutoTokenizer, Qwen2Config, Qwen2ForCausalLM

from cosyvoice_vllm.client import Client
from cosyvoice_vllm.core.text_files import read_lines

QWEN = "llm.model.model."
SPEECH, TEXT = "speech_embedding.weight", f"{QWEN}embed_tokens.weight"
MARKERS = "llm_embedding.weight"  # CosyVoice2's SOS and TASK
COSYVOICE3_MARKERS = 6561, 6563  # which are rows of the speech table


def as_qwen(state: dict[str, torch.Tensor], folder: Path) -> Qwen2ForCausalLM:
    """With one input table. Only its layers are served, so its head does not matter."""
    table = torch.cat([state[name] for name in (SPEECH, TEXT, MARKERS) if name in state])
    config = Qwen2Config.from_pretrained(folder, vocab_size=len(table), tie_word_embeddings=True)
    config.name_or_path = str(folder)
    model = Qwen2ForCausalLM(config)
    own = {key.removeprefix(QWEN): value for key, value in state.items() if key.startswith(QWEN)}
    model.model.load_state_dict({**own, "embed_tokens.weight": table})
    return model.eval()


def calibration(state: dict[str, torch.Tensor], client: Client, texts: list[str]) -> Dataset:
    first_text = len(state[SPEECH])
    text_end = first_text + len(state[TEXT])
    sos, task = (text_end, text_end + 1) if MARKERS in state else COSYVOICE3_MARKERS
    rows = []
    for text in texts:
        rollout = client.rollout(text, seed=0)
        ids = [sos, *(first_text + token for token in rollout.text_ids), task]
        ids += [*rollout.prompt_tokens, *rollout.samples[0].tokens]
        rows.append({"input_ids": ids, "attention_mask": [1] * len(ids)})
    return Dataset.from_list(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_dir", type=Path)
    parser.add_argument("texts", type=Path, help="one sentence a line")
    parser.add_argument("--server", default="127.0.0.1:50000")
    parser.add_argument("--llm-file", default="llm.pt", help="as that server was given it")
    args = parser.parse_args()

    state = torch.load(args.model_dir / args.llm_file, map_location="cpu", weights_only=True)
    texts = [line.strip() for line in read_lines(args.texts) if line.strip()]
    with Client(args.server) as client:
        dataset = calibration(state, client, texts)
    qwen_folder = args.model_dir / "CosyVoice-BlankEN"
    model = as_qwen(state, qwen_folder)
    if not torch.cuda.is_available():  # llm-compressor pins memory, which only a GPU allows
        torch.Tensor.pin_memory = lambda tensor: tensor
    quantize = QuantizationModifier(scheme="W4A16_ASYM", targets=["Linear"], ignore=["lm_head"])
    oneshot(
        model=model,
        processor=AutoTokenizer.from_pretrained(qwen_folder),
        dataset=dataset,
        num_calibration_samples=len(dataset),
        recipe=[AWQModifier(), quantize],
    )
    model.save_pretrained(args.model_dir / "llm-awq", save_compressed=True)


if __name__ == "__main__":
    main()
