"""Configs for timm's `train.py -c`. Each opens with what it is, its command and its hardware."""

from pathlib import Path


def recipes() -> dict[str, str]:
    """The YAML of every recipe, by name."""
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*.yaml"))}
