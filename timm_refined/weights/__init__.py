"""Weights: reading and converting a Swin, adapting it, and publishing the result."""
