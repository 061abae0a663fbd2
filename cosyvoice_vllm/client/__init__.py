"""gRPC clients for cosyvoice-serve. They need neither torch nor vLLM."""

from cosyvoice_vllm.client.aio import AsyncClient
from cosyvoice_vllm.client.blocking import Client
from cosyvoice_vllm.client.conversation import AsyncConversation, Conversation, Heard, Utterance

__all__ = ["AsyncClient", "AsyncConversation", "Client", "Conversation", "Heard", "Utterance"]
