"""The HTTP port and its routes."""
