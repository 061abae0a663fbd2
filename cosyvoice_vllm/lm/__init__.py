"""The speech-token LM: the layout of its prompts, its sampler, and the backends that run it."""
