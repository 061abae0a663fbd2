"""Speaks an LLM's reply while it is being written, and stops when the user cuts in.

Start cosyvoice-serve, then run:  python client/llm_barge_in.py

The LLM, the loudspeaker and the user are simulated, so nothing else is needed. What the user
heard is saved as a WAV file.
"""

import argparse
import asyncio
import re
import sys
import wave
from collections.abc import AsyncIterator

from cosyvoice_vllm import AudioChunk, Cancelled, CosyVoiceError, Failed, Finished
from cosyvoice_vllm.client import AsyncClient, AsyncConversation, Utterance

RATE = 24000
FRAME_BYTES = 2 * RATE // 50  # 20 ms
TOOL_CALL = "<tool>"
FIRST_REPLY = (
    f"Let me check.{TOOL_CALL} Your order will arrive on Thursday between nine and eleven. "
    "The weather will be cold and windy for most of the week, so wear a coat."
)
SECOND_REPLY = "Thank you for calling, and have a pleasant evening."


async def llm_tokens(reply: str) -> AsyncIterator[str]:
    """Put your LLM's stream here."""
    for token in re.findall(rf"{TOOL_CALL}|\s*\w{{1,4}}|.", reply):
        await asyncio.sleep(0.02)
        yield token


class Loudspeaker:
    """Takes audio at the pace of playback. Put your sound card or telephone line here."""

    def __init__(self) -> None:
        self.waiting = bytearray()
        self.played = bytearray()

    async def play(self, source: asyncio.Task[None], max_seconds: float) -> int:
        """Until all audio of `source` is played or the time is up. Returns the samples played."""
        start = len(self.played)
        while self.waiting or not source.done():
            if len(self.played) - start >= 2 * RATE * max_seconds:
                break
            self.played += self.waiting[:FRAME_BYTES]
            del self.waiting[:FRAME_BYTES]
            await asyncio.sleep(0.02)
        return (len(self.played) - start) // 2


async def write(utterance: Utterance, reply: str) -> None:
    async for token in llm_tokens(reply):
        if token == TOOL_CALL:
            await asyncio.sleep(1)  # `flush_after` has the words so far spoken meanwhile
        else:
            utterance.append(token)
    utterance.end()


async def receive(conversation: AsyncConversation, speaker: Loudspeaker) -> None:
    """Up to the last event of the one open utterance."""
    async for _, event in conversation:
        if isinstance(event, AudioChunk):
            speaker.waiting += event.data
        elif isinstance(event, Failed):
            raise event.error
        elif isinstance(event, Finished | Cancelled):
            return


async def say(
    conversation: AsyncConversation,
    speaker: Loudspeaker,
    reply: str,
    barge_in_after: float = float("inf"),
) -> str:
    """Returns what the user heard, which is what belongs in the LLM's history."""
    utterance = conversation.open(sample_rate=RATE, word_times=True, flush_after=0.3)
    async with asyncio.TaskGroup() as tasks:
        writing = tasks.create_task(write(utterance, reply))
        receiving = tasks.create_task(receive(conversation, speaker))
        position = await speaker.play(receiving, barge_in_after)
        writing.cancel()
        utterance.cancel()  # has no effect if it was played to its end
    speaker.waiting.clear()  # the last event has come, so no more audio will
    return utterance.heard(position).text


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--server", default="127.0.0.1:50000", metavar="HOST:PORT")
    parser.add_argument("--barge-in-after", type=float, default=3, metavar="SECONDS")
    parser.add_argument("--output", default="barge_in.wav", metavar="FILE")
    args = parser.parse_args()

    speaker = Loudspeaker()
    async with AsyncClient(args.server) as client, client.conversation() as conversation:
        print("Agent:", await say(conversation, speaker, FIRST_REPLY, args.barge_in_after))
        print("User:  That is all I needed.")
        print("Agent:", await say(conversation, speaker, SECOND_REPLY))
    with wave.open(args.output, "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(speaker.played)
    print(f"Saved {args.output}")


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except* CosyVoiceError as errors:
        sys.exit(str(errors.exceptions[0]))
