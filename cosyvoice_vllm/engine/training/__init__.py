"""Rollouts, scores, adapters and new weights."""
