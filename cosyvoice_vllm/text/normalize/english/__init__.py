"""English readings."""
