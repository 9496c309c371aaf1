"""The two architectures: their blocks, models and timm entrypoints."""
