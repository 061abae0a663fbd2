"""Makes speech tokens from text: this package lays out the LM's prompts, runs it and samples."""
