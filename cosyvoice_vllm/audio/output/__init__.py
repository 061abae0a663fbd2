"""Encodes the audio that the server sends."""
