"""The LM as it is served: fused layers on a paged cache, several tokens for each call.

vLLM decides which requests run and owns the cache's blocks. This package imports none of it.
"""
