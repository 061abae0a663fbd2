"""Synthetic voices of several lengths. They cost what real ones do, and sound like nothing."""

import io
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cosyvoice_vllm.client import AsyncClient
from cosyvoice_vllm.core.extras import needs_server

# In tokens: 3.5 to 9.6 s. Like a clip that the server has prepared, each has a short first chunk.
_LENGTHS = [25 * seconds + rest for rest in (12, 15, 13, 14) for seconds in range(3, 10)]
_TOKENS_PER_TEXT_TOKEN = 6


@asynccontextmanager
async def stored_voices(client: AsyncClient, count: int) -> AsyncIterator[list[str]]:
    """Stores `count` voices on the server, and removes them again."""
    if not count:
        yield []
        return
    prefix = f"bench-{secrets.token_hex(4)}"
    names = [f"{prefix}-{index}" for index in range(count)]
    await client.import_voices(_spk2info(names))
    try:
        yield names
    finally:
        for name in names:
            await client.remove_voice(name)


def _spk2info(names: list[str]) -> bytes:
    with needs_server():
        import torch

        from cosyvoice_vllm.tools.seeded.folder import synthetic_voice

    voices = {}
    for index, name in enumerate(names):
        length = _LENGTHS[index % len(_LENGTHS)]
        voices[name] = synthetic_voice(str(index), length, length // _TOKENS_PER_TEXT_TOKEN)
    torch.save(voices, file := io.BytesIO())
    return file.getvalue()
