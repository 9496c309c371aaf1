"""What the new parts did with an image, and pictures of it. Drawing needs matplotlib, from the `plot` extra."""
