"""Readers for Swins that timm did not save: folders of transformers, and bare weights without any config."""

import math
from dataclasses import replace
from typing import Any

from timm.data import resolve_data_config
from timm.layers import to_2tuple

from ...weights.check import check_layout
from ...weights.layouts import TABLE, Weights, dimensions_of
from ...weights.parts import is_swin
from ...weights.read import WeightsError, read_weights
from ..config import INTERPOLATIONS, Config, check_types
from .options import Options
from .source import ModelSource, handing_on, read_json
from .spec import Format, ModelSpec, spec_of_source, stated_labels

SWIN = "swin_tiny_patch4_window7_224"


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


def _square_windows(weights: Weights, num_stages: int) -> tuple[tuple[int, int], ...]:
    """A window of side n has (2n - 1)^2 rows in its position table."""
    tables = [weights[f"layers.{stage}.blocks.0.attn.{TABLE}"] for stage in range(num_stages)]
    sides = [(math.isqrt(len(table)) + 1) // 2 for table in tables]
    return tuple((side, side) for side in sides)


def read_swin(weights: Weights, name: str, preprocessing: Config, options: Options) -> ModelSpec:
    """timm's Swin of the shape of these weights. The `preprocessing` is as much as their source states."""
    check_layout(weights, name)
    if not is_swin(weights):
        raise ValueError("it holds bare weights. Name their model with --base NAME, which publish also calls --model")
    arguments = dimensions_of(weights)
    arguments |= {"window_size": _square_windows(weights, len(arguments["depths"])), "strict_img_size": False}
    if options.base:  # the size stays the source's, whose windows were built for it
        base = resolve_data_config(pretrained_cfg=spec_of_source(options.base).origin)
        preprocessing = base | {"input_size": preprocessing.get("input_size", base["input_size"])}
    if "input_size" in preprocessing:
        arguments["img_size"] = preprocessing["input_size"][1:]
    origin = {"architecture": SWIN, "num_classes": arguments["num_classes"]}
    preprocessing = {"crop_mode": "center"} | preprocessing
    spec = ModelSpec(Format.BARE_WEIGHTS, SWIN, origin, preprocessing, weights=weights, follows_size=True)
    return spec.with_arguments(**arguments)


def read_transformers_folder(
    folder: ModelSource, config: Config, weights: Weights | None, options: Options
) -> ModelSpec:
    """A repository without any config counts as bare weights."""
    for key, timms in (("hidden_act", "gelu"), ("layer_norm_eps", 1e-5)):
        if config.get(key, timms) != timms:
            raise WeightsError(f"{folder.location} has {key}={config[key]!r}, but timm's Swin has {timms!r}.")
    channels, processor = config.get("num_channels", 3), read_json(folder, "preprocessor_config.json")
    stated: Config = {"input_size": (channels, *to_2tuple(config["image_size"]))} if "image_size" in config else {}
    with handing_on("its preprocessor_config.json cannot be read"):
        stated |= _processor_config(processor, channels)
    check_types(stated | {"label_names": config.get("id2label")})
    spec = read_swin(weights or read_weights(folder.weights_cfg), folder.location, stated, options)
    labels = stated_labels({"label_names": config.get("id2label")}, spec.num_classes)
    return replace(spec, format=Format.TRANSFORMERS_FOLDER if config else spec.format, labels=labels)
