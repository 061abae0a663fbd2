"""Tile sizes by the number of inputs. They change the speed and the order of sums, nothing else."""

from typing import NamedTuple


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


# Tensor cores do not multiply in float32, where only the result matters.
FLOAT32 = Tile(16, 32, 32, 4, 1)

QUERIES = {32: Tile(16, 16, 128, 4, 4), 256: Tile(32, 64, 128, 4, 3), 2048: Tile(64, 128, 64, 4, 3)}
OUT = {32: Tile(16, 16, 128, 4, 4), 256: Tile(32, 64, 128, 4, 3), 2048: Tile(64, 128, 64, 4, 3)}
GATE = {32: Tile(16, 64, 128, 4, 3), 256: Tile(64, 128, 64, 4, 3), 2048: Tile(128, 128, 64, 8, 3)}
NARROW = {32: Tile(16, 16, 256, 4, 4), 256: Tile(32, 32, 256, 4, 3), 2048: Tile(64, 128, 64, 4, 3)}
# Only the keys of one pass (`depth`), the warps and the stages count.
ATTEND = {32: Tile(1, 1, 128, 4, 2), 2048: Tile(1, 1, 64, 4, 2)}


def choose(table: dict[int, Tile], num_inputs: int) -> Tile:
    """The entry of the first key that is not below `num_inputs`, or else the last."""
    return table[min((key for key in table if key >= num_inputs), default=max(table))]
