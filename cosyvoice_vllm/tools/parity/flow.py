"""The flow: its constants, one estimator call, and whole and incremental runs."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from cosyvoice_vllm.acoustic.batching import Mel
from cosyvoice_vllm.acoustic.blocks import Blocks, Run
from cosyvoice_vllm.acoustic.cosyvoice2 import Encoder
from cosyvoice_vllm.acoustic.flow import NUM_BRANCHES, solver_times, start_noise
from cosyvoice_vllm.acoustic.pages import PageStore
from cosyvoice_vllm.checkpoint.weights import Weights
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.tools.parity.gates import CONSTANTS, Comparison, compare
from cosyvoice_vllm.tools.parity.golden import Golden
from cosyvoice_vllm.tools.parity.subject import Subject


def read_inputs(case: Golden) -> tuple[Voice, list[int]] | None:
    """Read a golden case's voice and speech tokens."""
    if not case.has("embedding", "prompt_token", "prompt_mel", "token"):
        return None
    voice = Voice(case["embedding"], case["prompt_token"], case["prompt_mel"])
    return voice, case["token"].tolist()


def whole_run(subject: Subject, voice: Voice, tokens: Sequence[int], streaming: bool) -> Run:
    """Make the run that computes a whole segment in one batch."""
    num_tokens = len(voice.tokens) + len(tokens)
    num_blocks = math.ceil(num_tokens / subject.folder.config.flow.block_tokens)
    return Run(voice, tokens, num_blocks, streaming=streaming)


def offline_mel(subject: Subject, voice: Voice, tokens: Sequence[int]) -> Mel:
    """Compute the new tokens' mel with full attention."""
    (mel,) = subject.acoustic.render([whole_run(subject, voice, tokens, False)]).mels
    return mel[len(voice.mel) :]


def incremental_mel(subject: Subject, voice: Voice, tokens: Sequence[int]) -> Mel:
    """Compute the mel block by block through the cache, with no token past the look-ahead."""
    config = subject.folder.config.flow
    model = subject.acoustic
    pages: list[int] = []
    frames = []
    for end in range(1, whole_run(subject, voice, tokens, True).end_block + 1):
        known = max(0, end * config.block_tokens + config.lookahead_tokens - len(voice.tokens))
        new_pages = [end - 1] if end <= subject.num_pages else []
        (mel,) = model.render([Run(voice, tokens[:known], end, pages, new_pages)]).mels
        frames.append(mel[(end - 1 - len(pages)) * config.block_frames :])
        pages = pages + new_pages
    return np.concatenate(frames)[len(voice.mel) :]


def check_flow(subject: Subject, golden: Golden) -> Iterator[Comparison]:
    """Compare the encoder's output and the mel with flow.npz."""
    if golden.has("t_steps"):
        times = solver_times(subject.hardware.flow_steps)
        yield golden.compare("t_steps", times[: len(golden["t_steps"])], CONSTANTS)
    for case in golden.cases():
        if (inputs := read_inputs(case)) is None:
            continue
        if case.has("offline.mel"):
            yield case.compare("offline.mel", offline_mel(subject, *inputs).T, subject.gates.mel)
        yield from _check_streaming(subject, case, *inputs)
        yield from _check_encoder(subject, case, whole_run(subject, *inputs, True))
        for mask, streaming in (("offline", False), ("stream_final", True)):
            yield from _check_encoder(subject, case / mask, whole_run(subject, *inputs, streaming))


def _check_streaming(
    subject: Subject, case: Golden, voice: Voice, tokens: list[int]
) -> Iterator[Comparison]:
    config = subject.folder.config.flow
    # Each chunk begins at the first frame, so without the counts its own length tells its end.
    chunks = (f"chunk{index}.mel" for index in range(len(tokens) // config.block_tokens + 1))
    lengths: dict[str, int | None] = {
        field: case[field].shape[1] for field in chunks if case.has(field)
    }
    if case.has("chunk_token_counts"):
        for index, count in enumerate(case["chunk_token_counts"].tolist()):
            num_final = count - config.lookahead_tokens
            lengths[f"chunk{index}.mel"] = num_final * config.frames_per_token
    lengths["stream_final.mel"] = None
    if fields := [field for field in lengths if case.has(field)]:
        mel = incremental_mel(subject, voice, tokens)
        for field in fields:
            yield case.compare(field, mel[: lengths[field]].T, subject.gates.mel)


def _check_encoder(subject: Subject, case: Golden, run: Run) -> Iterator[Comparison]:
    if not (case.has("mu") or case.has("encoder_out")):
        return
    flow = subject.acoustic.flow
    table, tokens, *_ = map(subject.tensor, subject.acoustic.pack_runs(run.num_blocks, [run]))
    outputs: dict[str, Callable[..., torch.Tensor]] = {"mu": flow.encoder}
    if isinstance(flow.encoder, Encoder):
        outputs = {"encoder_out": flow.encoder.hidden, **outputs}
    for field, encode in outputs.items():
        if case.has(field):
            ours = encode(flow.ops, tokens, Blocks(table, flow.config.block_tokens))
            ours = ours[: run.num_tokens * flow.config.frames_per_token].float().cpu()
            yield case.compare(field, ours, subject.gates.mu)


def check_estimator(subject: Subject, golden: Golden) -> Iterator[Comparison]:
    """Compare one call of the estimator with flow_estimator.npz."""
    masks = [mask for mask in ("offline", "streaming") if golden.has(mask)]
    if not (masks and golden.has("x", "mu", "spks", "cond", "t")):
        return
    model = subject.acoustic
    config = subject.folder.config.flow
    # The server's own estimator has the solver's times built in, so this one gets the golden's.
    pages = PageStore(model.placement)
    weights = Weights(subject.folder.path / "flow.pt")
    setup = replace(model.flow.setup, times=torch.from_numpy(golden["t"]), pages=pages)
    estimator = model.flow.make_estimator(weights / "decoder.estimator", setup)
    pages.allocate(1)

    x = golden["x"]
    speakers = np.broadcast_to(golden["spks"][:, :, None], x.shape)
    inputs = torch.from_numpy(np.concatenate([x, golden["mu"], speakers, golden["cond"]], 1))
    num_frames = x.shape[2]
    inputs = model.placement.put(F.pad(inputs, (0, -num_frames % config.block_frames)).mT)
    nobody = Voice(np.zeros(config.embedding_size, np.float32), np.zeros(0, np.int32), x[0].T[:0])
    tokens = [0] * (num_frames // config.frames_per_token)
    for mask in masks:
        run = whole_run(subject, nobody, tokens, mask != "offline")
        table = subject.tensor(model.pack_runs(run.num_blocks, [run])[0])
        blocks = Blocks(table, config.block_tokens)
        ours = [
            estimator(model.flow.ops, row.repeat(NUM_BRANCHES, 1), step, blocks)[:num_frames].T
            for step, row in enumerate(inputs)
        ]
        result = torch.stack(ours).float().cpu()
        yield golden.compare(mask, result, subject.gates.mel)


def check_noise(subject: Subject, golden: Golden) -> Iterator[Comparison]:
    """Compare the flow's fixed noise with cfm_noise.npz."""
    noise = start_noise(subject.folder.config.flow.num_mels).double().numpy()
    if golden.has("head"):
        yield golden.compare("head", noise[:, : golden["head"].shape[-1]], CONSTANTS)
    if golden.has("tail"):
        yield golden.compare("tail", noise[:, -golden["tail"].shape[-1] :], CONSTANTS)
    for field, values in (("sum", noise), ("sum_of_squares", noise**2)):
        if golden.has(field):
            name = golden.name(f"{field} / count")
            yield compare(name, values.mean(), golden[field] / noise.size, CONSTANTS)
