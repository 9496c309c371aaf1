"""Fitting a converted model to the Swin that it came from."""
