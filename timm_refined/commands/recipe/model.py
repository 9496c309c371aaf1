"""The model of a run: its spec, and that under train.py's keys."""

from dataclasses import replace
from typing import Any

import timm
import torch
from timm.layers import to_2tuple

from ...models.build import GEOMETRY, NEW_HEAD, SAVED_ARGS, default_geometry
from ...models.variants import VARIANTS, is_ours
from ...tools.config import PREPROCESSING, check_takes_photos
from ...tools.load import Options, loading, override, read_spec
from ...tools.load.override import seeing_whole_photos, starting_point
from ...tools.load.source import find_source, handing_on
from ...tools.load.spec import ModelSpec
from ...tools.shell import module_of
from ...weights.read import weights_file
from .choices import Choices, Kind

# Constructor arguments that train.py passes itself, with its keys for them.
_HAS_A_KEY = {
    "global_pool": "gp",
    "drop_rate": "drop",
    "drop_path_rate": "drop_path",
    "drop_block_rate": "drop_block",
    "bn_eps": "bn_eps",
    "bn_momentum": "bn_momentum",
}


def _read(source: str) -> ModelSpec:
    try:
        return read_spec(source, Options())
    except ValueError as error:
        if find_source(source).kind != "file":
            raise
        raise ValueError(f"{error}. Give that to `timm-refined publish`, and its folder to recipe") from error


def _with_recipe(spec: ModelSpec, recipe: dict[str, Any]) -> ModelSpec:
    """A name takes the recipe's arguments and preprocessing. A variant's own arguments win over them."""
    preprocessing = spec.preprocessing | {key: recipe[key] for key in PREPROCESSING if key in recipe}
    if "img_size" in recipe:
        preprocessing["input_size"] = (preprocessing["input_size"][0], *to_2tuple(recipe["img_size"]))
    spec = replace(spec, preprocessing=preprocessing)
    arguments = recipe.get("model_kwargs", {}) | spec.arguments
    if spec.follows_size and preprocessing["input_size"][1:] != tuple(spec.origin["input_size"][1:]):
        arguments.setdefault("img_size", preprocessing["input_size"][1:])
    return spec.with_arguments(**arguments)


def _weights(source: str, saved: ModelSpec, spec: ModelSpec) -> tuple[str | None, dict[str, Any]]:
    """The file that a run starts from, unless timm knows it by name, and the arguments that loading it needs."""
    if spec.kind == "name":
        if not spec.weights_cfg.has_weights:
            raise ValueError("it has no pretrained weights. Train it with the recipe scratch")
        return None, {}
    path = weights_file(find_source(source).weights_cfg).as_posix()
    geometry = {key: saved.arguments[key] for key in GEOMETRY if key in saved.arguments}
    is_resized = any(spec.arguments[key] != value for key, value in geometry.items())
    return path, {SAVED_ARGS: geometry} if is_resized and is_ours(spec.name) else {}


def _try_out(spec: ModelSpec, arguments: dict[str, Any], weights: str | None) -> None:
    """Build the model as train.py will, and pass it a batch without data, so that a misfit shows now."""
    channels, height, width = spec.preprocessing["input_size"]
    start = {"pretrained": True, "pretrained_cfg_overlay": {"file": weights, "num_classes": NEW_HEAD}}
    with handing_on(f"train.py could not build {spec.name}"):
        model = timm.create_model(spec.name, in_chans=channels, **arguments, **start if weights else {"device": "meta"})
    with handing_on(f"{spec.name} cannot take {height}x{width} px; give another --size"), torch.no_grad():
        model.to("meta").eval()(torch.empty(2, channels, height, width, device="meta"))


def _input_settings(spec: ModelSpec) -> dict[str, Any]:
    channels, height, width = spec.preprocessing["input_size"]
    crop_mode = spec.preprocessing["crop_mode"]
    return {
        "in_chans": channels,
        "img_size": height if height == width else None,  # which a flag can still change, unlike input_size
        "input_size": None if height == width else (channels, height, width),
        "input_img_mode": spec.notes.get("input_img_mode"),
        **{key: spec.preprocessing[key] for key in ("mean", "std", "crop_pct", "interpolation")},
        # train.py has no key for the crop mode. From timm 1.0.32 on it takes the one in its model's config.
        "pretrained_cfg_overlay": None if crop_mode == "center" else {"crop_mode": crop_mode},
    }


def choose_model(kind: Kind, recipe: dict[str, Any], choices: Choices) -> tuple[ModelSpec, dict[str, Any]]:
    """The model as the user's choices make it, and train.py's settings for it."""
    source = choices.model or recipe["model"]
    with loading(source):
        saved = _read(source)
        spec = starting_point(saved)
        if is_ours(spec.name) or "img_size" in spec.arguments:  # its windows are made for the size of the run
            spec = replace(spec, follows_size=True)
        if spec.kind == "name":
            spec = _with_recipe(spec, recipe)
        if kind.is_for_own_photos and choices.data_dir:  # only a copy in the input's shape shows train.py all of them
            spec = seeing_whole_photos(spec)
        spec = override(spec, Options(size=choices.size, model_kwargs=choices.model_kwargs))
        if kind.is_for_own_photos:
            check_takes_photos(spec.preprocessing)
        weights, for_loading = _weights(source, saved, spec) if recipe.get("pretrained") else (None, {})
        # A variant's defaults are written out, since its module may come to set others.
        arguments = (default_geometry(spec.name) if spec.name in VARIANTS else {}) | spec.arguments
        for key in ("num_classes", "in_chans", SAVED_ARGS):
            arguments.pop(key, None)
        if arguments.get("img_size"):
            arguments["img_size"] = to_2tuple(arguments["img_size"])
        arguments |= for_loading
        _try_out(spec, arguments, weights)

    settings = {
        "device_modules": ["timm_refined", *filter(None, [module_of(spec.name)])],
        "model": source if spec.kind == "name" else spec.name,
        "pretrained_path": weights,
        **{key: arguments.pop(argument) for argument, key in _HAS_A_KEY.items() if argument in arguments},
        "model_kwargs": {key: value for key, value in arguments.items() if value is not None},
    }
    if choices.no_flips or spec.notes.get("flips") == "off":
        settings["hflip"] = 0.0
    return spec, settings | _input_settings(spec)
