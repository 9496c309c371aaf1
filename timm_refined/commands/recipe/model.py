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
from ...tools.load.override import WHOLE_PHOTO, starting_point
from ...tools.load.source import find_source, handing_on
from ...tools.load.spec import Format, ModelSpec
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


def _spec_of_run(saved: ModelSpec, recipe: dict[str, Any], choices: Choices, shows_whole_photos: bool) -> ModelSpec:
    """The user's choices win over the model's own arguments, and those over the recipe's, which only a name takes."""
    of_recipe = recipe if saved.format is Format.NAME else {}
    preprocessing = {key: of_recipe[key] for key in PREPROCESSING if key in of_recipe}
    start = starting_point(saved, preprocessing | (WHOLE_PHOTO if shows_whole_photos else {}))
    follows_size = start.follows_size or is_ours(saved.name) or "img_size" in saved.arguments

    defaults = {key: value for key, value in of_recipe.get("model_kwargs", {}).items() if key not in saved.arguments}
    recipes_size = to_2tuple(of_recipe.get("img_size", start.size))
    is_built_for_a_size = "img_size" in saved.arguments | (choices.model_kwargs or {})
    size = choices.size or (None if is_built_for_a_size or recipes_size == start.size else recipes_size)
    spec = replace(start, follows_size=follows_size).with_arguments(**defaults)
    return override(spec, Options(size=size, model_kwargs=choices.model_kwargs))


def _weights_file(source: str, spec: ModelSpec) -> str | None:
    """The file that a run starts from, unless timm knows it by name."""
    if spec.format is not Format.NAME:
        return weights_file(find_source(source).weights_cfg).as_posix()
    if not spec.weights_cfg.has_weights:
        raise ValueError("it has no pretrained weights. Train it with the recipe scratch")
    return None


def _constructor_arguments(spec: ModelSpec, saved: ModelSpec, loads_a_file: bool) -> dict[str, Any]:
    """All but the classes and the channels. A variant's defaults are among them, since its module may change."""
    defaults = default_geometry(spec.name) if spec.name in VARIANTS else {}
    stated = {key: value for key, value in spec.arguments.items() if key not in ("num_classes", "in_chans", SAVED_ARGS)}
    arguments = defaults | stated
    if arguments.get("img_size"):
        arguments["img_size"] = to_2tuple(arguments["img_size"])
    saved_geometry = {key: saved.arguments[key] for key in GEOMETRY if key in saved.arguments}
    is_resized = any(spec.arguments[key] != value for key, value in saved_geometry.items())
    if loads_a_file and is_resized and is_ours(spec.name):
        arguments[SAVED_ARGS] = saved_geometry
    return arguments


def _try_out(spec: ModelSpec, arguments: dict[str, Any], weights: str | None) -> Any:
    """The model as train.py will build it. It is passed a batch without data, so that a misfit shows now."""
    channels, height, width = spec.preprocessing["input_size"]
    start = {"pretrained": True, "pretrained_cfg_overlay": {"file": weights, "num_classes": NEW_HEAD}}
    with handing_on(f"train.py could not build {spec.name}"):
        model = timm.create_model(spec.name, in_chans=channels, **arguments, **start if weights else {"device": "meta"})
    with handing_on(f"{spec.name} cannot take {height}x{width} px; give another --size"), torch.no_grad():
        model.to("meta").eval()(torch.empty(2, channels, height, width, device="meta"))
    return model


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
    shows_whole_photos = kind.is_for_own_photos and bool(choices.data_dir)  # that takes a copy in the input's shape
    with loading(source):
        saved = _read(source)
        spec = _spec_of_run(saved, recipe, choices, shows_whole_photos)
        if kind.is_for_own_photos:
            check_takes_photos(spec.preprocessing)
        weights = _weights_file(source, spec) if recipe.get("pretrained") else None
        arguments = _constructor_arguments(spec, saved, loads_a_file=bool(weights))
        head = _try_out(spec, arguments | {"num_classes": 2}, weights).get_classifier()

    settings = {
        "device_modules": ["timm_refined", *filter(None, [module_of(spec.name)])],
        "model": source if spec.format is Format.NAME else spec.name,
        "pretrained_path": weights,
        **{key: arguments[argument] for argument, key in _HAS_A_KEY.items() if argument in arguments},
        "model_kwargs": {key: value for key, value in arguments.items() if key not in _HAS_A_KEY and value is not None},
    }
    if getattr(head, "bias", None) is None:  # train.py could not scale it, as with the two heads of a distilled DeiT
        settings["head_init_scale"] = None
    if choices.no_flips or spec.notes.get("flips") == "off":
        settings["hflip"] = 0.0
    return spec, settings | _input_settings(spec)
