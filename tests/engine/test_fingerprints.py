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
