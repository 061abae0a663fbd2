"""Serves the gRPC port: the native, legacy, health and reflection services."""
