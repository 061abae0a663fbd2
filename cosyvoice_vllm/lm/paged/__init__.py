"""The LM that the bursts worker runs: fused layers on a paged KV cache.

vLLM decides which requests run and allocates the KV blocks. This package does not import it.
"""
