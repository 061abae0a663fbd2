import hashlib
from dataclasses import replace

from cosyvoice_vllm import Synthesizer
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine.fingerprints import Fingerprints
from tests.paths import DEMO


def test_a_fingerprint_changes_with_the_reading_and_the_voice_alone(synthesizer, client):
    of = synthesizer.fingerprint
    assert of("Buy 5.") == of("**Buy** five.") == of("Buy 5.", pronunciations={"sell": "sel"})
    assert of("Buy 5.") == client.fingerprint("Buy 5.")
    others = [
        of("Buy 5."),
        of("Buy 6."),
        of('Buy 5. <break time="1s"/>'),
        of("Buy 5.", pronunciations={"Buy": "By"}),
        of("Buy 5.", voice="awb"),
        of("Buy 5.", reference_audio=(DEMO / "prompts" / "rms.wav").read_bytes()),
    ]
    assert len(set(others)) == len(others)


def test_the_options_that_change_the_speech_change_it_and_precision_does_not(synthesizer):
    stages = synthesizer._engine._stages

    def of(**settings):
        return Fingerprints(replace(stages, settings=Settings(**settings)))._read_weights()

    weights = b"".join(path.read_bytes() for path in stages.folder.weight_files)
    assert of() == of(dtype="float32") == hashlib.sha256(weights).digest()
    assert len({of(), of(quantization="int8"), of(flow_steps=5), of(flow_steps=4)}) == 4


def test_both_options_speak_on_smaller_pages(synthesizer):
    with Synthesizer(DEMO, backend="torch", device="cpu", quantization="int8", flow_steps=5) as own:
        assert own.info().lm_dtype == "int8"
        assert own.fingerprint("Buy 5.") != synthesizer.fingerprint("Buy 5.")
        tokens = own.synthesize("Buy 5.", seed=0, output="tokens").tokens
        fast, usual = (engine.decode(tokens, seed=0).samples for engine in (own, synthesizer))
        small, large = (e._engine._stages.renderer._model.spec for e in (own, synthesizer))
    assert fast.shape == usual.shape
    assert 0.5 < fast.std() / usual.std() < 2
    assert (fast != usual).any()
    assert small.page_bytes < 0.6 * large.page_bytes
