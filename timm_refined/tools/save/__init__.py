"""From a loaded model to a model folder with its card."""
