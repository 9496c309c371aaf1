"""Pictures of an `Explanation`. Drawing needs matplotlib, from the `plot` extra."""
