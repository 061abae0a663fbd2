"""Faults that users have met only now and then, so the probes are repeated."""

import asyncio
import itertools
import time

import numpy as np
import pytest

from cosyvoice_vllm import FinishReason
from cosyvoice_vllm.audio import to_pcm, wav_file
from tests.batch.folders import batch, entries
from tests.listening import SENTENCES, VOICES, error_rate, hear
from tests.rig import assert_no_leak, footprint, run_clients
from tests.speech_checks import CLIP_PATH, RATE, SHORT, TRANSCRIPT, clip_at
from tests.waiting import is_idle, wait_until

pytestmark = pytest.mark.timeout(0)  # every call has its own deadline

FILLERS = "嗯……好的，好的，好的。"
SHORT_LINES = ["Yes.", "第八章", "No.", "Chapter eight.", "Thank you."]


def test_both_backends_agree_on_fillers_over_many_seeds(
    server, synthesizer, is_soak, record_property
):
    seeds, options = range(200 if is_soak else 3), {"output": "tokens"}

    async def on_torch():
        streams = (synthesizer.astream(FILLERS, seed=seed, **options) for seed in seeds)
        return await asyncio.gather(*(stream.collect() for stream in streams))

    async def on_vllm(client, seed):
        return await client.synthesize(FILLERS, seed=seed, **options)

    ours = {s.finished.seed: s for s in run_clients(server, len(seeds), 16, on_vllm)}
    pairs = [(ours[seed], reference) for seed, reference in enumerate(asyncio.run(on_torch()))]
    same = [(a, b) for a, b in pairs if a.tokens == b.tokens]
    record_property("seeds_with_the_same_tokens", len(same))
    assert len(seeds) - len(same) <= 1 + 0.05 * len(seeds)  # rounding tips a few long samples
    assert all(a.finished.reason == b.finished.reason for a, b in same)


@pytest.mark.usefixtures("needs_soak")
def test_16_sentences_in_4_voices_are_the_same_alone_and_at_once(server):
    clip = {"reference_audio": CLIP_PATH.read_bytes(), "mode": "cross_lingual"}
    voices = [*({"voice": voice} for voice in VOICES), clip]

    async def speak(client, number):
        options = {"seed": number, "streaming": True, "output": "both", **voices[number % 4]}
        return await client.synthesize(SENTENCES[number], **options)

    alone, together = (
        sorted(run_clients(server, 16, at_once, speak), key=lambda speech: speech.finished.seed)
        for at_once in (1, 16)
    )
    for first, second in zip(alone, together, strict=True):
        assert first.tokens == second.tokens
        assert (first.samples - second.samples).std() < 0.01 * first.samples.std()
    assert error_rate(SENTENCES[:16], [hear(speech) for speech in together]) < 0.05


@pytest.mark.usefixtures("needs_soak")
@pytest.mark.parametrize("seconds", [6, 25])
def test_500_short_lines_are_plausible_or_flagged(server, tmp_path, seconds, record_property):
    once = clip_at(RATE)
    repeats = round(seconds * RATE / len(once))
    (tmp_path / "clip.wav").write_bytes(wav_file(to_pcm(np.tile(once, repeats), "pcm_s16"), RATE))
    lines = itertools.islice(itertools.cycle(SHORT_LINES), 500)
    rows = (f"{line}\tclip.wav\t{' '.join([TRANSCRIPT] * repeats)}\n" for line in lines)
    listed, out = tmp_path / "list.tsv", tmp_path / "out"
    listed.write_text("".join(["text\treference_audio\treference_text\n", *rows]), "utf-8")
    flags = ["--server", server.address, "--output", "tokens", "--seed", "0", "--concurrency", "16"]
    result = batch(listed, "--out-dir", out, *flags)
    assert result.returncode == 0, result.stderr
    done = entries(out)
    assert len(done) == 500
    for name in ("retried", "suspect"):
        record_property(name, sum(entry[name] for entry in done))
    for entry in done:
        (segment,) = entry["segments"]
        assert entry["suspect"] or (entry["reason"] == "stop" and 0 < entry["seconds"] < 5)
        assert entry["retried"] or not entry["suspect"]
        seeds = [take["seed"] for take in (segment, *segment["rejected"])]
        assert len(set(seeds)) == len(seeds) > entry["retried"]


def test_16_clients_with_a_new_clip_for_each_request(server, client, soak_minutes, record_property):
    clip, numbers = clip_at(16000)[:24000], itertools.count()

    async def speak(client, _):
        noise = np.random.default_rng(next(numbers)).normal(0, 1e-4, len(clip)).astype(np.float32)
        audio = wav_file(to_pcm(clip + noise, "pcm_s16"), 16000)
        return (await client.synthesize(SHORT, reference_audio=audio, max_tokens=5)).finished.reason

    count, end, footprints = 160 if soak_minutes else 16, time.monotonic() + 60 * soak_minutes, []
    while len(footprints) < 4 or time.monotonic() < end:
        assert run_clients(server, count, 16, speak) == [FinishReason.LENGTH] * count
        wait_until(lambda: is_idle(client))
        footprints.append(footprint(server))
    record_property("requests_and_footprints", (next(numbers), footprints[0], footprints[-1]))
    assert_no_leak([mib for mib, _ in footprints])
