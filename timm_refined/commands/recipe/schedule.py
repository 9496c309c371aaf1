"""The batch, the length, the trained blocks and the crops of a run, fitted to the photos."""

import math
from typing import Any

from .choices import Kind

MIN_BATCH = 16
MAX_VALIDATIONS = 10
# A run of up to so many updates is validated only at its end. It has few photos to be scored on, so an early epoch
# may score best by luck, and choosing among epochs would flatter the score.
SHORT_RUN = 1200
# With enough updates for the head, one low rate serves it and all blocks.
ALL_BLOCKS = {"lr": 2.3e-4, "layer_decay": None, "layer_decay_no_opt_scale": None, "head_init_scale": None}
TIMMS_RATIO = (3 / 4, 4 / 3)  # the range of a crop's width over its height


def _batch_size(largest: int, photos: int) -> int:
    """An epoch drops the photos that fill no last batch, so it should have eight batches or more."""
    return min(largest, max(MIN_BATCH, photos // 8), photos)


def schedule(kind: Kind, recipe: dict[str, Any], photos: int | None, epochs: int | None) -> dict[str, Any]:
    """The settings that replace the recipe's, for so many training `photos` and for the user's `epochs`."""
    settings: dict[str, Any] = {}
    if photos and kind.updates:
        settings["batch_size"] = _batch_size(recipe["batch_size"], photos)
        updates_an_epoch = photos // settings["batch_size"]
        fewest, most = (math.ceil(updates / updates_an_epoch) for updates in kind.updates)
        epochs = epochs or min(max(recipe["epochs"], fewest), most)
        is_short = epochs * updates_an_epoch <= SHORT_RUN
        settings["val_interval"] = epochs if is_short else math.ceil(epochs / MAX_VALIDATIONS)
        if settings["val_interval"] > 1:  # so that an epoch which is not validated is saved too
            settings["recovery_interval"] = updates_an_epoch
    if photos and kind.trains_all_from and photos >= kind.trains_all_from:
        settings |= ALL_BLOCKS
    if epochs and kind.crops_after and epochs > kind.crops_after:
        settings |= {"train_crop_mode": "rrc", "scale": [0.6, 1.0]}
    if epochs:
        warm_up = max(1, round(epochs * recipe["warmup_epochs"] / recipe["epochs"]))
        settings |= {"epochs": epochs, "warmup_epochs": min(warm_up, epochs - 1)}
    return settings


def crops(recipe: dict[str, Any], height: int, width: int) -> dict[str, Any]:
    """timm's usual crops are about square whatever the input's shape, and would be stretched to it."""
    if height == width or recipe.get("train_crop_mode", "rrc") != "rrc":
        return {}
    return {"ratio": [ratio * width / height for ratio in recipe.get("ratio", TIMMS_RATIO)]}
