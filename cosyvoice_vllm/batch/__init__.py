"""Turns a list of texts into files, and can resume."""
