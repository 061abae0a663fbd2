"""Spells out numbers, symbols and addresses as they are read aloud."""
