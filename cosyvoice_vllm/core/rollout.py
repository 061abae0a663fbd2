"""Speech tokens with their log-probabilities, for those who train the model."""

from dataclasses import dataclass, field

from cosyvoice_vllm.core.events import FinishReason

MAX_SAMPLES = 256
DEFAULT_WAIT_SECONDS = 30.0  # that new weights wait for the requests under way


@dataclass(frozen=True, kw_only=True)
class Sample:
    """Speech tokens, with their log-probabilities before any mask, temperature or filter."""

    tokens: tuple[int, ...] = field(repr=False)
    logprobs: tuple[float, ...] = field(repr=False)  # one for each token
    end_logprob: float | None = None  # of the end token; None if `max_tokens` came first
    reason: FinishReason
    num_cached_tokens: int  # of the prompt, which were not computed again for this sample


@dataclass(frozen=True, kw_only=True)
class Rollout:
    """Samples of one prompt. The LM read SOS, `text_ids`, TASK and `prompt_tokens` before each."""

    samples: tuple[Sample, ...]
    text_ids: tuple[int, ...] = field(repr=False)  # the transcript or instruction, then the text
    prompt_tokens: tuple[int, ...] = field(repr=False)  # the reference clip's speech
    seed: int
    weights_version: int  # how often the LM's weights had been replaced
    request_id: str = field(default="", compare=False)  # as in the server's log
