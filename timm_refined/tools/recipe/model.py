"""The model of a run under train.py's keys: its registered name, its arguments and its preprocessing."""

from typing import Any

import timm
from timm.data import resolve_input_data_config
from timm.layers import to_2tuple
from timm.models import PretrainedCfg, get_model_input_config

from ...models.limits import check_limits
from ...models.variants import is_ours, variant_of
from ...weights.read import weights_file
from ..config import PREPROCESSING, Config, check_preprocessing, notes_of
from ..load import Options
from ..load.complete import complete_config
from ..load.model import read_model
from ..load.source import ModelSource, creation_args
from ..save.folder import model_arguments

# Constructor arguments that train.py passes itself, with its keys for them.
_HAS_A_KEY = {
    "global_pool": "gp",
    "in_chans": "in_chans",
    "drop_rate": "drop",
    "drop_path_rate": "drop_path",
    "drop_block_rate": "drop_block",
    "bn_eps": "bn_eps",
    "bn_momentum": "bn_momentum",
}


def _starting_point(source: ModelSource, recipe: Config) -> tuple[str, dict[str, Any], Config]:
    """The name, the arguments and the config. A folder or a checkpoint has its own, and a name takes the recipe's."""
    if source.kind == "name":
        cfg = creation_args(source)["pretrained_cfg"]
        arguments = recipe.get("model_kwargs", {}) | variant_of(source.location).arguments
        arguments.pop("num_classes", None)
        if "img_size" in recipe:
            cfg["input_size"] = (3, *to_2tuple(recipe["img_size"]))
        return source.location, arguments, cfg | {key: recipe[key] for key in PREPROCESSING if key in recipe}
    if source.has_config:
        model: Any = timm.create_model(**creation_args(source), device="meta")
    else:
        try:
            model, stated = read_model(source, Options(), {})
        except ValueError as error:
            raise ValueError(f"{error}. Give that to `timm-refined publish`, and its folder to recipe") from error
        complete_config(model, stated, Options())
    return model.pretrained_cfg["architecture"], model_arguments(model), model.pretrained_cfg


def _size(
    size: tuple[int, int] | None, given: dict[str, Any], own: dict[str, Any], cfg: Config, is_name: bool
) -> tuple[int, int]:
    """The user's, or else the model's own. A folder or a checkpoint may be fed another than it was built for."""
    if size and "img_size" in given and to_2tuple(given["img_size"]) != size:
        raise ValueError("--size and the img_size of --model-kwargs differ; give only one")
    built_for = own.get("img_size") if is_name else None
    return to_2tuple(size or given.get("img_size") or built_for or cfg["input_size"][1:])


def _weights_path(source: ModelSource, name: str, arguments: dict[str, Any]) -> str:
    """The file that a run starts from. It is loaded as train.py will load it, so that a misfit shows now."""
    path = str(weights_file(source.weights_cfg).absolute())
    timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"file": path, "num_classes": -1}, **arguments)
    return path


def _input_settings(data: Config) -> dict[str, Any]:
    channels, height, width = data["input_size"]
    return {
        "in_chans": channels,
        "img_size": height if height == width else None,  # which a flag can still change, unlike input_size
        "input_size": None if height == width else data["input_size"],
        "input_img_mode": notes_of(data).get("input_img_mode"),
        **{key: data[key] for key in ("mean", "std", "crop_pct", "interpolation")},
        "crop_mode": None if data["crop_mode"] == "center" else data["crop_mode"],
    }


def model_settings(
    source: ModelSource, recipe: Config, given: dict[str, Any], size: tuple[int, int] | None
) -> tuple[dict[str, Any], Config]:
    """The settings, and the config of the model's input. `given` and `size` win over what the model brings."""
    if "num_classes" in given:
        raise ValueError("the photos decide num_classes, so leave it out of --model-kwargs")
    name, own, cfg = _starting_point(source, recipe)
    arguments = own | given
    size = _size(size, given, own, cfg, source.kind == "name")
    takes_a_size = is_ours(name) or "img_size" in arguments or cfg.get("fixed_input_size")
    if takes_a_size and size != tuple(cfg["input_size"][1:]):
        arguments["img_size"] = size
    check_limits(arguments)
    model = timm.create_model(name, device="meta", **arguments)
    arguments |= model_arguments(model)

    channels = get_model_input_config(model)["input_size"][0]
    data = resolve_input_data_config(model, {"input_size": (channels, *size)}, cfg)
    check_preprocessing(data)
    if channels == cfg["input_size"][0]:  # or the colour mode does not hold
        data["notes"] = cfg.get("notes")

    settings: dict[str, Any] = {"device_modules": ["timm_refined"], "model": name}
    if variant_of(name).module not in ("timm_refined", "__main__"):
        settings["device_modules"].append(variant_of(name).module)
    if recipe.get("pretrained") and source.kind != "name":
        settings["pretrained_path"] = _weights_path(source, name, arguments)
    elif recipe.get("pretrained") and not PretrainedCfg(**cfg).has_weights:
        raise ValueError("it has no pretrained weights. Train it with the recipe scratch")
    settings |= {key: arguments.pop(argument) for argument, key in _HAS_A_KEY.items() if argument in arguments}
    settings["model_kwargs"] = {key: value for key, value in arguments.items() if value is not None}
    return settings | _input_settings(data), data
