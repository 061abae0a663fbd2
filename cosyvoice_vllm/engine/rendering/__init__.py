"""Turns all utterances' speech tokens into samples, in shared batches."""
