"""One utterance, from its text to its last event. Start at `pipeline.py`."""
