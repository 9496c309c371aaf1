"""What the user says about a model, where its file does not."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch


def _floats(values: Any) -> tuple[float, ...]:
    """From a number, a list, an array or a tensor."""
    return tuple(torch.as_tensor(values, dtype=torch.float64).flatten().tolist())


@dataclass(frozen=True)
class Options:
    """The keywords that `export`, `publish` and `adapt` share. Each wins over what the source holds."""

    base: str | Path | None = None  # the model that a run started from, or that bare weights belong to
    model_kwargs: dict[str, Any] | None = None  # constructor arguments for bare weights
    labels: Sequence[str] | None = None  # the class names, in the order of the outputs
    class_map: str | Path | None = None  # or a file of them, as train.py takes it
    data_dir: str | Path | None = None  # or the training photos, whose folders name them
    size: Sequence[int] | None = None  # the height and width of the input
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    crop_pct: float | None = None
    interpolation: str | None = None
    transparency: str | None = None  # "white" or "ignored"

    def __post_init__(self) -> None:
        if self.labels is not None and (self.class_map or self.data_dir):
            raise ValueError("give labels, or a class map or data folder, but not both")
        if self.size is not None and (len(self.size) != 2 or min(self.size) < 1):
            raise ValueError(f"the size is a height and a width in pixels, not {self.size}")
        if self.transparency not in (None, "white", "ignored"):
            raise ValueError(f'the transparency is "white" or "ignored", not {self.transparency!r}')

    def preprocessing(self, channels: int) -> dict[str, Any]:
        """Those that were given, under the keys of timm's config."""
        values = {
            "input_size": (channels, *self.size) if self.size else None,
            "mean": None if self.mean is None else _floats(self.mean),
            "std": None if self.std is None else _floats(self.std),
            "crop_pct": self.crop_pct,
            "interpolation": self.interpolation,
        }
        return {key: value for key, value in values.items() if value is not None}
