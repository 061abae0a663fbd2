"""Verifies at start-up that each network computes what plain float32 PyTorch does."""
