"""Finds wrong words in speech: a recogniser hears it, and its transcript is compared by sound."""
