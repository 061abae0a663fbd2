"""The gRPC dialects of CosyVoice and async_cosyvoice."""
