"""Writing a complete run for train.py: the recipe, the model and the photos."""
