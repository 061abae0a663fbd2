"""The renderer on a real engine: its batches, their failures, and its reports."""

import pytest

from cosyvoice_vllm import (
    EngineError,
    Speech,
)
from cosyvoice_vllm.acoustic.model import AcousticModel
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.scheduler.costs import Costs
from tests.rig import held_flow
from tests.speech_checks import SHORT
from tests.waiting import wait_until


def test_the_pace_of_the_text_counts_until_the_segment_is_complete(rig):
    scheduler = rig.engine._stages.renderer._scheduler
    with held_flow():
        utterance = rig.engine.speak(
            Options(interleaving="interleave", min_tokens=20, max_tokens=20)
        )
        utterance.append("We walked along ")
        wait_until(lambda: any(job.is_waiting_for_text for job in list(scheduler.load.running)))
        (job,) = scheduler.load.running
        assert job.text_pace.interval == 0
        utterance.append("the river to the ")
        wait_until(lambda: job.text_pace.interval > 0)
        utterance.end()
        wait_until(lambda: job.is_complete)
        assert job.text_pace.interval == 0
    assert list(utterance)[-1].num_speech_tokens == 20


@pytest.mark.parametrize("stage", ["render", "vocode"])
def test_one_requests_failure_spares_the_others_in_its_batch(rig, monkeypatch, stage):
    options, work, sizes = (
        Options(priority="batch", mode="speaker"),
        getattr(AcousticModel, stage),
        [],
    )
    monkeypatch.setattr(Costs, "blocks_within", lambda *_: 64)  # whatever this machine's speed
    monkeypatch.setattr(Costs, "blocks_per_second", 64)

    def poisoned(model, items):
        lengths = [len(i.tokens) if stage == "render" else len(i.window().mel) // 2 for i in items]
        if 13 in lengths:
            sizes.append(len(items))
            raise ValueError("poison")
        return work(model, items)

    alone = Speech.from_events(rig.engine.decode(options, [[7] * 20]))
    monkeypatch.setattr(AcousticModel, stage, poisoned)
    with held_flow() as has_begun:
        first = rig.engine.decode(options, [[7] * 5])
        assert has_begun.wait(60)
        before, bad, after = (rig.engine.decode(options, [[7] * n]) for n in (20, 13, 20))
        wait_until(lambda: len(rig.engine._stages.renderer._scheduler.load.running) == 4)
    with pytest.raises(EngineError, match=f"poison.*{bad.id}"):
        list(bad)
    assert Speech.from_events(first).seconds > 0
    for spared in (before, after):
        assert Speech.from_events(spared).samples == pytest.approx(alone.samples, abs=1e-3)
    assert sizes[:2] == [3, 1]
    monkeypatch.undo()
    rig.client.synthesize(SHORT)


def test_a_late_chunk_is_an_underrun_unless_its_text_was_late(rig):
    before = rig.metric("cosyvoice_underruns_total")
    utterance = rig.engine.speak(Options(max_tokens=5))
    for count, is_text_late in enumerate([True, True, False], 1):
        with held_flow() as has_begun:
            if is_text_late and count > 1:
                utterance.listener.runs_dry_at = utterance.listener.opened_at
            utterance.append(SHORT)
            utterance.flush()
            assert has_begun.wait(60)
            if not is_text_late:
                (job,) = rig.engine._stages.renderer._scheduler.load.running
                utterance.listener.runs_dry_at = job.has_text_since + 1e-6
        wait_until(lambda count=count: utterance.listener.seconds > 0.2 * count - 0.01)
        assert rig.metric("cosyvoice_underruns_total") - before == (not is_text_late)
    utterance.cancel()


@pytest.mark.parametrize(("speed", "streaming"), [(0.25, True), (4, True), (1.3, False)])
def test_speed_changes_the_length(synthesizer, speed, streaming):
    speech = synthesizer.decode([1681] * 40, speed=speed, streaming=streaming, mode="speaker")
    assert len(speech.samples) == int(80 / speed) * 480
