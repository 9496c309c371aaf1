"""The batch, the length and the crops of a run, fitted to the photos."""

import math
from typing import Any

# For the recipes that train on a user's own photos: the fewest and the most updates that a run gets by default.
UPDATES = {"scratch": (1000, 20_000), "finetune": (60, 10_000)}
MIN_BATCH = 16
MAX_VALIDATIONS = 10
MAX_EPOCHS_WITHOUT_CROPS = 20  # of scratch. A longer run would learn its photos by heart.
TIMMS_RATIO = (3 / 4, 4 / 3)  # the range of a crop's width over its height


def _batch_size(largest: int, photos: int) -> int:
    """An epoch drops the photos that fill no last batch, so it should have eight batches or more."""
    return min(largest, max(MIN_BATCH, photos // 8), photos)


def schedule(name: str, recipe: dict[str, Any], photos: int | None, epochs: int | None) -> dict[str, Any]:
    """The settings that replace the recipe's, for so many training `photos` and for the user's `epochs`."""
    settings = {}
    if photos and name in UPDATES:
        settings["batch_size"] = _batch_size(recipe["batch_size"], photos)
        updates_an_epoch = photos // settings["batch_size"]
        fewest, most = (math.ceil(updates / updates_an_epoch) for updates in UPDATES[name])
        epochs = epochs or min(max(recipe["epochs"], fewest), most)
    if epochs:
        warm_up = max(1, round(epochs * recipe["warmup_epochs"] / recipe["epochs"]))
        settings |= {"epochs": epochs, "warmup_epochs": min(warm_up, epochs - 1)}
    if epochs and name in UPDATES:
        settings["val_interval"] = math.ceil(epochs / MAX_VALIDATIONS)
    return settings


def crops(name: str, run: dict[str, Any], height: int, width: int) -> dict[str, Any]:
    """timm cuts crops that are about square whatever the input's shape, and would stretch them to it."""
    settings: dict[str, Any] = {}
    if name == "scratch" and run["epochs"] > MAX_EPOCHS_WITHOUT_CROPS:
        settings = {"scale": (0.6, 1.0), "ratio": TIMMS_RATIO}
    if height != width:
        settings["ratio"] = [ratio * width / height for ratio in (run | settings).get("ratio", TIMMS_RATIO)]
    return settings
