"""Serves the engine's stream of events over gRPC, HTTP and WebSocket."""
