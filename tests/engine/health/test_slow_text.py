"""The scheduler learns how fast a caller's text comes."""

from cosyvoice_vllm.core.options import Options
from tests.engine.health.rig import held_flow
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
