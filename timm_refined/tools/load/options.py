"""What the user says about a model, where its file does not."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch


@dataclass(frozen=True)
class Options:
    """The keywords that the tools share. Each wins over what the source holds."""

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
        if sum(given is not None for given in (self.labels, self.class_map, self.data_dir)) > 1:
            raise ValueError("--class-map, --data-dir and labels each name the classes, so give only one")
        if isinstance(self.labels, str | dict | set):
            raise ValueError("labels is a list of names, in the order of the model's outputs")
        if self.size is not None and (len(self.size) != 2 or min(self.size) < 1):
            raise ValueError(f"the size is a height and a width in pixels, not {self.size}")
        if self.crop_pct is not None and not 0 < self.crop_pct <= 2:
            raise ValueError(f"--crop-pct is a share above 0 and up to 2, such as 0.9 for 90%, not {self.crop_pct:g}")
        if self.transparency not in (None, "white", "ignored"):
            raise ValueError(f'the transparency is "white" or "ignored", not {self.transparency!r}')

    @property
    def names_the_classes(self) -> bool:
        return any(given is not None for given in (self.labels, self.class_map, self.data_dir))

    def normalisation(self) -> dict[str, list[float]]:
        """The mean and the std that were given, each as a number, a list, an array or a tensor."""
        given = {key: values for key, values in (("mean", self.mean), ("std", self.std)) if values is not None}
        return {key: torch.as_tensor(values, dtype=torch.float64).flatten().tolist() for key, values in given.items()}

    def refuse(self, reason: str, *names: str) -> None:
        """For options that a source has no use for."""
        for name in names:
            if getattr(self, name):
                raise ValueError(f"{reason}, so leave out --{name.replace('_', '-')}")
