"""Turns a book or a subtitle file into finished audio, on top of batch."""
