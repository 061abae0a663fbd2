"""Seeds for the parts of a request."""

import hashlib


def derive_seed(seed: int, *path: int) -> int:
    """The seed of a part. It is a hash, so part 1 of seed 1 is unrelated to part 0 of seed 2."""
    digest = hashlib.blake2b(repr((seed, *path)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1
