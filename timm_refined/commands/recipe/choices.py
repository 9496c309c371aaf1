"""What the user asks of a run, and how the recipes differ in what `recipe` does for them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from timm.layers import to_2tuple


@dataclass(frozen=True)
class Choices:
    """With none of them, a recipe stays as it is."""

    model: str | None = None
    model_kwargs: dict[str, Any] | None = None
    data_dir: Path | None = None
    class_map: Path | None = None
    prepare: Path | None = None
    size: list[int] | None = None
    epochs: int | None = None
    no_flips: bool = False
    device: str | None = None

    def __post_init__(self) -> None:
        if self.prepare and not self.data_dir:
            raise ValueError("--prepare needs --data-dir")
        arguments = self.model_kwargs or {}
        if "num_classes" in arguments:
            raise ValueError("the photos decide num_classes, so leave it out of --model-kwargs")
        if self.size and to_2tuple(arguments.get("img_size", self.size)) != tuple(self.size):
            raise ValueError("--size and the img_size of --model-kwargs differ; give only one")


@dataclass(frozen=True)
class Kind:
    # A recipe for one's own photos checks them, shows them whole, and fits its length to give so many updates.
    # A benchmark has none: it reads its data as they are, since its score must be that of the published set.
    updates: tuple[int, int] | None = None
    images_a_step: int | None = None  # for which its rate is set, where one device's batch is less
    trains_all_from: int | None = None  # the number of photos from which it no longer freezes the early blocks
    crops_after: int | None = None  # a run of more epochs needs crops, or it learns its photos by heart

    @property
    def is_for_own_photos(self) -> bool:
        return self.updates is not None


IMAGENET = Kind(images_a_step=1024)
KINDS = {
    "scratch": Kind(updates=(1000, 20_000), crops_after=20),
    "finetune": Kind(updates=(60, 10_000), trains_all_from=1000),
    "tiny-imagenet": Kind(),
}
