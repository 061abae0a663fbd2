"""Reads the recordings that users bring."""
