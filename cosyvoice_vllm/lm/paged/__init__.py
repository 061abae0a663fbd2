"""Runs the LM for the bursts worker, as fused layers on vLLM's kind of KV cache (PagedAttention).

That cache's units are always called *KV blocks*: a *block* and a *page* are the flow's. vLLM
decides which requests run and allocates the KV blocks. This package does not import it.
"""
