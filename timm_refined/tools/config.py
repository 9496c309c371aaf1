"""Reading and checking a model's `pretrained_cfg`, which says how a photo becomes an input.

timm's config has no field for the task, the colour mode or transparency, and refuses unknown ones. So they travel in
its `notes`, as in "task=multilabel", which brings them to every model that is built from a folder.
"""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

from PIL import Image
from timm.data import create_transform
from torch import Tensor

from ..models.limits import MAX_SIDE
from .images import flatten

Config = dict[str, Any]
PREPROCESSING = ("input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std")
INTERPOLATIONS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # in the order of Pillow's numbers
_NUMBERS = ("input_size", "img_size", "mean", "std")
_TYPES: dict[str, Any] = {
    **dict.fromkeys(["input_size", "mean", "std", "notes"], list | tuple),
    **dict.fromkeys(["num_classes", "in_chans"], Integral),
    **dict.fromkeys(["crop_pct", "test_crop_pct"], Real),
    "img_size": Integral | list | tuple,
    "label_names": list | tuple | dict,
    "label_descriptions": dict,
}


def notes_of(cfg: Config) -> dict[str, str]:
    pairs = (str(note).partition("=") for note in cfg.get("notes") or ())
    return {key: value for key, equals, value in pairs if equals}


def as_notes(values: dict[str, Any]) -> list[str]:
    return [f"{key}={value}" for key, value in values.items() if value is not None]


def image_mode(cfg: Config) -> str:
    return notes_of(cfg).get("input_img_mode", "RGB" if cfg["input_size"][0] == 3 else "L")


def transparency(cfg: Config) -> str:
    return notes_of(cfg).get("transparency", "white")


def check_types(values: Config) -> None:
    """Refuse a value in a config, or among a model's arguments, that we could not work with."""
    for key, value in values.items():
        if value is not None and not isinstance(value, _TYPES.get(key, object)):
            raise ValueError(f"{key} cannot be {value!r}")
        if key in _NUMBERS and isinstance(value, list | tuple) and not all(isinstance(item, Real) for item in value):
            raise ValueError(f"{key} must hold numbers, unlike {value!r}")


def check_preprocessing(cfg: Config) -> None:
    if cfg["interpolation"] not in INTERPOLATIONS:
        raise ValueError(
            f"the interpolation is {cfg['interpolation']!r}; give --interpolation, "
            f"which is one of {', '.join(INTERPOLATIONS)}"
        )
    if cfg["crop_mode"] not in ("center", "squash", "border"):
        raise ValueError(f"the crop_mode is {cfg['crop_mode']!r}, but timm knows center, squash and border")
    positive = [cfg["crop_pct"], *cfg["input_size"], *(cfg["std"] or ())]  # many bands may have no mean and std
    if not all(map(math.isfinite, [*positive, *(cfg["mean"] or ())])) or min(positive) <= 0:
        raise ValueError("the mean must be finite, and the size, std and crop_pct above 0")
    side = max(cfg["input_size"][1:])
    if side > MAX_SIDE:
        raise ValueError(f"the input is {side:,} pixels a side, but the limit is {MAX_SIDE:,}")
    if side / cfg["crop_pct"] > 2 * MAX_SIDE:
        raise ValueError(f"a crop_pct of {cfg['crop_pct']} scales photos past the limit of {2 * MAX_SIDE:,} pixels")


def check_takes_photos(cfg: Config) -> None:
    channels, mode = cfg["input_size"][0], image_mode(cfg)
    if channels not in (1, 3):
        raise ValueError(f"photos have 1 or 3 channels, but this model takes {channels}")
    modes = ("RGB", "YCbCr", "HSV") if channels == 3 else ("L",)
    if mode not in modes:
        raise ValueError(f"this model was trained with --input-img-mode {mode}, but we support {', '.join(modes)}")


def photo_transform(cfg: Config, **augmentation: Any) -> Callable[[Image.Image], Tensor]:
    """A function from a decoded photo to the model's input, (C, H, W)."""
    check_takes_photos(cfg)
    transform = create_transform(**{key: cfg[key] for key in PREPROCESSING}, **augmentation)
    return lambda image: transform(flatten(image, image_mode(cfg), transparency(cfg)))
