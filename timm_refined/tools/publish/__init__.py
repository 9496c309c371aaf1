"""Writing a model folder and its card, and uploading them."""
