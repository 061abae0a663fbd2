"""Reads a book in any of its formats into chapters of paragraphs."""
