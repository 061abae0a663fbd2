"""Serves the HTTP port: OpenAI's and CosyVoice's routes, the WebSocket and the health checks."""
