"""What the LM and the acoustic networks share on a GPU: CUDA graphs, and parts of kernels."""
