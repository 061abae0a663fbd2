"""The server: gRPC, HTTP and WebSocket adapters over the engine's stream of events."""
