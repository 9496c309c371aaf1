"""The `timm-refined` command."""
