"""Turns speech tokens into audio, with the incremental flow and the streaming vocoder.

Here a *block* is the flow's unit of work, about a second of speech tokens, and a *page* is what the
flow's cache keeps of one. Activations are [positions, channels]. Both networks are written once,
against `ops.Ops`, which plain PyTorch implements on a CPU and Triton kernels on a GPU.
"""
