"""The blocking and the asyncio client."""

import asyncio

import pytest

import cosyvoice_vllm as cv
from cosyvoice_vllm import (
    UnavailableError,
)
from cosyvoice_vllm.client import AsyncClient, Client
from tests.rig import held_flow
from tests.speech_checks import SHORT
from tests.waiting import is_idle, wait_until


def test_closing_a_client_is_an_error_for_its_open_streams(rig):
    async def read_async():
        async with AsyncClient(rig.server.address) as client:
            reading = asyncio.create_task(anext(client.stream(SHORT, priority="batch")))
            assert await asyncio.to_thread(has_begun.wait, 60)
        await reading

    with held_flow() as has_begun:
        with pytest.raises(UnavailableError):
            asyncio.run(read_async())
        with Client(rig.server.address) as client:
            stream = client.stream(SHORT, priority="batch")
        with pytest.raises(UnavailableError):
            next(stream)


def failing_text():
    yield "Hello "
    raise KeyError("the LLM failed")


def test_an_error_of_the_callers_text_reaches_the_caller(client):
    with pytest.raises(KeyError, match="the LLM failed"):
        client.synthesize(failing_text())
    wait_until(lambda: is_idle(client))


def test_the_async_client(server, client):
    async def main():
        async with AsyncClient(server.address) as speaker:
            assert await speaker.voices() == client.voices()
            with pytest.raises(KeyError, match="the LLM failed"):
                await speaker.synthesize(failing_text())
            with pytest.raises(cv.VoiceNotFoundError):
                await speaker.synthesize("Hi", voice="nobody")
            async with speaker.stream("Hello there.", min_tokens=900) as stream:
                async for _ in stream:
                    stream.cancel()
            assert (await speaker.decode([0] * 10)).seconds == 0.4

    asyncio.run(main())
    wait_until(lambda: is_idle(client))
