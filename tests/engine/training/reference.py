"""The LM as a trainer holds it: transformers' Qwen2 and upstream's tables, straight from llm.pt."""

import copy

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import Qwen2Config, Qwen2ForCausalLM

from tests.paths import DEMO

TEXT = "The quick brown fox jumps over the lazy dog."
EOS = 6561
KEY = "a-key-for-tests"
PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


class TrainedLm(nn.Module):
    eos = EOS

    def __init__(self, folder=DEMO):
        super().__init__()
        config = Qwen2Config.from_pretrained(folder / "CosyVoice-BlankEN")
        self.llm = nn.ModuleDict({"model": Qwen2ForCausalLM(config).float()})
        self.add_tables(config.hidden_size)
        self.load_state_dict(torch.load(folder / "llm.pt", weights_only=True))

    def add_tables(self, width):
        self.llm_embedding = nn.Embedding(2, width)
        self.speech_embedding = nn.Embedding(EOS + 3, width)
        self.llm_decoder = nn.Linear(width, EOS + 3)

    def sos_and_task(self):
        return self.llm_embedding.weight

    @torch.no_grad()
    def rows(self, rollout, tokens):
        """Log-probabilities of all outputs, before each token and after the last."""
        qwen, (sos, task) = self.llm["model"].model, self.sos_and_task()[:, None]
        text = qwen.embed_tokens(torch.tensor(rollout.text_ids))
        speech = self.speech_embedding(torch.tensor([*rollout.prompt_tokens, *tokens]).long())
        hidden = qwen(inputs_embeds=torch.cat([sos, text, task, speech])[None]).last_hidden_state
        return self.llm_decoder(hidden[0, -len(tokens) - 1 :]).log_softmax(1)

    def error(self, rollout):
        """The largest distance of a rollout's log-probabilities from this model's."""
        errors = []
        for sample in rollout.samples:
            expected = self.rows(rollout, sample.tokens)
            reported = [
                *zip(sample.tokens, sample.logprobs, strict=True),
                (self.eos, sample.end_logprob),
            ]
            steps = zip(expected, reported, strict=True)
            errors += [
                abs(row[token] - value) for row, (token, value) in steps if value is not None
            ]
        return float(max(errors))

    def adapted(self, folder, seed, **settings):
        """Saves a random adapter with PEFT, and returns the model with it merged in."""
        torch.manual_seed(seed)
        settings = {"r": 4, "lora_alpha": 2, "target_modules": PROJECTIONS, **settings}
        model = get_peft_model(copy.deepcopy(self), LoraConfig(init_lora_weights=False, **settings))
        model.save_pretrained(folder)
        return model.merge_and_unload()


class TrainedLm3(TrainedLm):
    """CosyVoice3's, whose control tokens are rows of the speech table."""

    eos = 6562

    def add_tables(self, width):
        self.speech_embedding = nn.Embedding(6761, width)
        self.llm_decoder = nn.Linear(width, 6761, bias=False)

    def sos_and_task(self):
        return self.speech_embedding.weight[[6561, 6563]]
