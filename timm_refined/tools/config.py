"""Reading a complete `pretrained_cfg`: how a photo becomes an input, and what the outputs mean.

timm's config has no field for the task, the colour mode or transparency, and refuses unknown ones. So they travel in
its `notes`, as in "task=multilabel", which brings them to every model that is built from a folder.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from timm.data import create_transform
from torch import Tensor

from ..images import open_image

Config = dict[str, Any]
PREPROCESSING = ("input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std")
INTERPOLATIONS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # in the order of Pillow's numbers


def notes_of(cfg: Config) -> dict[str, str]:
    pairs = (str(note).partition("=") for note in cfg.get("notes") or ())
    return {key: value for key, equals, value in pairs if equals}


def as_notes(values: dict[str, Any]) -> list[str]:
    return [f"{key}={value}" for key, value in values.items() if value is not None]


def activation(cfg: Config) -> str:
    """A "softmax" over the classes, a "sigmoid" for each, or "none" for features and for a regression."""
    task = notes_of(cfg).get("task")
    if cfg["num_classes"] == 0 or task == "regression":
        return "none"
    if cfg["num_classes"] == 1 or task == "multilabel":  # a softmax over one output would always be 1
        return "sigmoid"
    return "softmax"


def threshold(cfg: Config) -> float | None:
    """The probability from which a multi-label run counted a label as present."""
    value = notes_of(cfg).get("multilabel_threshold")
    return float(value) if value and activation(cfg) == "sigmoid" else None


def image_mode(cfg: Config) -> str:
    return notes_of(cfg).get("input_img_mode", "RGB" if cfg["input_size"][0] == 3 else "L")


def transparency(cfg: Config) -> str:
    return notes_of(cfg).get("transparency", "white")


def class_names(cfg: Config) -> list[str]:
    """As they are shown: by their descriptions if they have any, and as numbers if they have no names."""
    descriptions = cfg.get("label_descriptions") or {}
    return [str(descriptions.get(name, name)) for name in cfg.get("label_names") or range(cfg["num_classes"])]


def usage(cfg: Config) -> dict[str, Any]:
    """All that a program needs to feed the model and to read its outputs, but for the class names."""
    return {key: cfg[key] for key in PREPROCESSING} | {
        "image_mode": image_mode(cfg),
        "transparency": transparency(cfg),
        "activation": activation(cfg),
        "threshold": threshold(cfg),
    }


def photo_reader(cfg: Config, **augmentation: Any) -> Callable[[str | Path], Tensor]:
    """A function from the path of a photo to the model's input, (C, H, W)."""
    channels, mode = cfg["input_size"][0], image_mode(cfg)
    if channels not in (1, 3):
        raise ValueError(f"photos have 1 or 3 channels, but this model takes {channels}")
    modes = ("RGB", "YCbCr", "HSV") if channels == 3 else ("L",)
    if mode not in modes:
        raise ValueError(f"this model was trained with --input-img-mode {mode}, but we support {', '.join(modes)}")
    transform = create_transform(**{key: cfg[key] for key in PREPROCESSING}, **augmentation)
    return lambda path: transform(open_image(path, mode, transparency(cfg)))


def check_pooled(outputs: Tensor) -> None:
    if outputs.dim() != 2:
        raise ValueError('the model gives a result for each position, as with global_pool="". Build it with a pooling')


def kl_divergence(reference: Tensor, logits: Tensor, activation: str = "softmax") -> Tensor:
    """KL(reference, logits), averaged over a batch, and with a sigmoid over the labels too."""
    if activation == "sigmoid":  # each label is a choice of two
        reference = F.pad(reference.reshape(-1, 1), (0, 1))
        logits = F.pad(logits.reshape(-1, 1), (0, 1))
    return F.kl_div(logits.log_softmax(1), reference.log_softmax(1), log_target=True, reduction="batchmean")
