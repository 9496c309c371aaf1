"""Swins that timm did not save: folders of transformers, and bare weights without any config."""

import math
from pathlib import Path
from typing import Any

import timm
from timm.layers import to_2tuple
from timm.models import PretrainedCfg

from ...models.limits import check_limits
from ...weights.check import check_fit, check_layout
from ...weights.layouts import TABLE, Weights, dimensions_of
from ...weights.parts import is_swin
from ...weights.read import WeightsError
from ..config import INTERPOLATIONS, PREPROCESSING, Config
from .options import Options
from .source import ModelSource, creation_args, find_source, read_json

SWIN = "swin_tiny_patch4_window7_224"
_FLAGS = {
    "input_size": "--size H W",
    "mean": "--mean",
    "std": "--std",
    "crop_pct": "--crop-pct",
    "interpolation": "--interpolation",
}


def _processor_config(processor: dict[str, Any], channels: int) -> Config:
    """transformers' image processor for Swin scales both sides to the input size, and does not crop."""
    found: Config = {}
    size = processor.get("size")
    size = (size.get("height"), size.get("width")) if isinstance(size, dict) else to_2tuple(size)
    if all(size) and not processor.get("do_center_crop"):
        found = {"input_size": (channels, *size), "crop_pct": 1.0, "crop_mode": "squash"}
    if "resample" in processor:
        found["interpolation"] = INTERPOLATIONS[processor["resample"]]
    if not processor.get("do_normalize", True):
        processor = processor | {"image_mean": 0.0, "image_std": 1.0}
    # timm always divides by 255, so another factor goes into the mean and the deviation.
    factor = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    for key in ("mean", "std"):
        if f"image_{key}" in processor:
            values = processor[f"image_{key}"]
            values = values if isinstance(values, list) else [values]
            found[key] = [value / round(255 * factor, 9) for value in values]
    return found


def transformers_config(source: ModelSource, config: dict[str, Any]) -> Config:
    """What a folder or a repository of transformers' Swin states, under the keys of timm's config."""
    for key, timms in (("hidden_act", "gelu"), ("layer_norm_eps", 1e-5)):
        if config.get(key, timms) != timms:
            raise WeightsError(f"{source.location} has {key}={config[key]!r}, but timm's Swin has {timms!r}.")
    channels = config.get("num_channels", 3)
    stated: Config = {"label_names": config.get("id2label")}
    if "image_size" in config:
        stated["input_size"] = (channels, *to_2tuple(config["image_size"]))
    return stated | _processor_config(read_json(source, "preprocessor_config.json"), channels)


def _square_windows(weights: Weights, num_stages: int) -> tuple[tuple[int, int], ...]:
    """A window of side n has (2n - 1)^2 rows in its position table."""
    tables = [weights[f"layers.{stage}.blocks.0.attn.{TABLE}"] for stage in range(num_stages)]
    sides = [(math.isqrt(len(table)) + 1) // 2 for table in tables]
    return tuple((side, side) for side in sides)


def _fed_like(base: str | Path) -> Config:
    cfg = creation_args(find_source(base))["pretrained_cfg"]
    return {key: cfg[key] for key in PREPROCESSING}


def load_swin(
    weights: Weights, name: str, stated: Config, arguments: dict[str, Any], options: Options
) -> tuple[Any, Config]:
    """timm's Swin with these weights and `arguments`. What the source has not `stated` must come from the options."""
    check_layout(weights, name)
    if not is_swin(weights):
        raise ValueError("it holds bare weights. Name their model with --base NAME, which publish also calls --model")
    model_args = dimensions_of(weights)
    model_args["window_size"] = _square_windows(weights, len(model_args["depths"]))
    model_args |= arguments
    if "img_size" in model_args:
        stated = {"input_size": (model_args["in_chans"], *to_2tuple(model_args["img_size"]))} | stated
    if options.base:  # the size stays the source's, whose windows were built for it
        base = _fed_like(options.base)
        stated = stated | base | {"input_size": stated.get("input_size", base["input_size"])}
    known = stated | options.preprocessing(model_args["in_chans"])
    if missing := [flag for key, flag in _FLAGS.items() if key not in known]:
        raise ValueError(
            f"it does not say how it was fed. Give {', '.join(missing)}; "
            f"or name a model that is fed in the same way, as in --base {SWIN}"
        )
    model_args.setdefault("img_size", tuple(known["input_size"][1:]))
    check_limits(model_args)
    cfg = PretrainedCfg(**{key: known[key] for key in PREPROCESSING if key in known}, architecture=SWIN)
    swin = timm.create_model(SWIN, pretrained_cfg=cfg, strict_img_size=False, **model_args)
    check_fit(weights, swin.state_dict(), weights, name)
    swin.load_state_dict(weights)
    return swin, {key: value for key, value in stated.items() if key not in PREPROCESSING}
