"""The score of a model on class folders, and its mistakes."""
