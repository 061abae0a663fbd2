"""Lists the tile sizes of the acoustic kernels, by precision and batch size."""

from cosyvoice_vllm.gpu.kernels import Tile

# Without tensor cores, as in float32 or on a T4, a larger tile would not fit in the registers.
SMALL = Tile(32, 32, 32, 4, 1)
SMALLEST = Tile(16, 32, 32, 4, 1)  # for relative attention and the grouped convolution

# For half precision, by the number of blocks in the batch. A small batch needs small tiles to
# spread over the whole GPU. Each was the fastest of 10 to 22 candidates on an H100.
LINEAR = {
    2: Tile(16, 32, 256, 4, 4),
    5: Tile(32, 32, 128, 4, 4),
    10: Tile(64, 32, 128, 4, 4),
    21: Tile(64, 64, 128, 4, 4),
    42: Tile(128, 64, 64, 4, 3),
    64: Tile(128, 128, 64, 8, 3),
}
NORM_LINEAR = {
    2: Tile(32, 64, 1, 4, 1),
    10: Tile(64, 64, 1, 8, 1),
    21: Tile(64, 64, 2, 4, 2),
    42: Tile(64, 64, 4, 4, 2),
    64: Tile(64, 64, 8, 4, 2),
}
ATTENTION = {1: Tile(64, 64, 1, 4, 2), 10: Tile(64, 128, 1, 4, 2), 64: Tile(64, 64, 1, 4, 2)}
RELATIVE_ATTENTION = Tile(32, 64, 1, 4, 1)
# The vocoder's, by thousands of output values.
CONV = {
    100: Tile(32, 32, 256, 4, 4),
    400: Tile(64, 32, 128, 4, 4),
    1400: Tile(64, 128, 64, 4, 4),
    8192: Tile(128, 128, 64, 8, 3),
}
# The diffusion transformer's products, by thousands of output values, and its grouped
# convolution. They follow the vocoder's, and have not been timed.
DENSE = {
    110: Tile(32, 32, 256, 4, 4),
    420: Tile(64, 32, 128, 4, 4),
    1400: Tile(64, 128, 64, 4, 4),
    8192: Tile(128, 128, 64, 8, 3),
}
GROUPED = Tile(64, 64, 1, 4, 3)
