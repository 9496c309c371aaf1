"""The figures and the picture of a score, for `evaluate` and `fit`."""
