"""Mandarin and Cantonese readings."""
