"""Replies that are held back to be sent as one file."""

import grpc
import pytest

from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.events import AudioChunk, Finished, FinishReason
from cosyvoice_vllm.proto.legacy_pb2 import AsyncRequest
from cosyvoice_vllm.server import intake
from tests.server.bounds.test_connections import Endless, EndlessUtterance
from tests.waiting import wait_until

WHOLE = {"input": "Yes.", "response_format": "pcm", "stream": False}
MIB = 1 << 20


class Finite(EndlessUtterance):
    def __init__(self, num_mib, reason):
        super().__init__(0)
        self._num_mib = num_mib
        self._reason = reason

    async def __aiter__(self):
        pcm = {"encoding": Encoding.PCM_S16, "sample_rate": 24000}
        for _ in range(self._num_mib):
            yield AudioChunk(data=bytes(MIB), sample_end=0, **pcm)
        counts = dict.fromkeys(["num_text_tokens", "num_speech_tokens", "num_samples", "seed"], 0)
        yield Finished(reason=self._reason, **counts, **pcm)


def engine_that_gives(num_mib, reason=FinishReason.STOP):
    engine = Endless()
    engine.speak = lambda *arguments, **flags: Finite(num_mib, reason)
    return engine


def budget_in_use(server):
    return sum(server._intake._budget.values())


def test_a_reply_without_end_is_refused_on_both_ports_and_its_memory_returned(start):
    server = start(endless := Endless())
    reply = server.http.post("/v1/audio/speech", json=WHOLE)
    assert (reply.status_code, "at most 128 MiB" in reply.text) == (400, True)
    request = AsyncRequest(text="Yes.", format="wav", sft={}).SerializeToString()
    refused = pytest.raises(grpc.RpcError, match="at most 128 MiB")
    with grpc.insecure_channel(server.address) as channel, refused:
        list(channel.unary_stream("/cosyvoice.CosyVoice/Inference")(request))
    wait_until(lambda: not endless.num_open and not budget_in_use(server))


def test_files_that_are_not_read_keep_counting(start, monkeypatch):
    small, ordinary, large = intake._TIERS
    monkeypatch.setattr(intake, "_TIERS", (small, ordinary, large._replace(max_total=60 * MIB)))
    server = start(engine_that_gives(40))
    with server.http.stream("POST", "/v1/audio/speech", json=WHOLE) as unread:
        assert unread.headers["content-length"] == str(40 * MIB)
        assert server.http.post("/v1/audio/speech", json=WHOLE).status_code == 429
    wait_until(lambda: not budget_in_use(server))
    assert len(server.http.post("/v1/audio/speech", json=WHOLE).content) == 40 * MIB


@pytest.mark.parametrize("reason", [FinishReason.STOP, FinishReason.LENGTH, FinishReason.LOOP])
def test_a_header_says_whether_words_may_be_missing(start, reason):
    reply = start(engine_that_gives(1, reason)).http.post("/v1/audio/speech", json=WHOLE)
    assert (reply.status_code, reply.headers["x-finish-reason"]) == (200, reason)
