"""What the plugin itself does not need: loading a model by any of its names, and the tools that take it."""
