"""Plug-ins for voice-agent frameworks. They need the gRPC client alone, and no torch."""
