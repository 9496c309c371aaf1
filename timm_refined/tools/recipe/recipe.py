"""A recipe with the model and the classes written out. train.py stores them in each checkpoint of the run."""

import json
from pathlib import Path
from typing import Any

import timm
import yaml
from timm.data import resolve_input_data_config
from timm.models import PretrainedCfg

from ...models.variants import variant_of
from ...recipes import recipes
from ...weights.read import weights_file
from ..files import write_whole
from ..load.config import notes_of
from ..load.source import ModelSource, creation_args, find_source, loading
from ..publish.folder import model_arguments
from .photos import check_photos, find_photos, prepare_photos


def _model_settings(source: ModelSource, recipe: dict[str, Any]) -> dict[str, Any]:
    """The registered name, its arguments and its preprocessing, under train.py's keys."""
    create_args = creation_args(source)
    if not source.has_config:  # a folder says all this itself
        create_args |= recipe.get("model_kwargs", {})
    model: Any = timm.create_model(**create_args, device="meta")
    data = resolve_input_data_config(model, {} if source.has_config else recipe | {"model_kwargs": None})
    channels, height, width = data["input_size"]
    arguments = model_arguments(model)
    settings = {
        "device_modules": ["timm_refined"],
        "model": create_args["model_name"] if source.has_config else source.location,
        "gp": arguments.pop("global_pool", None),  # train.py passes these two itself
        "in_chans": arguments.pop("in_chans", channels),
        "model_kwargs": {key: value for key, value in arguments.items() if value is not None},
        "img_size": height if height == width else None,  # which a flag can still change, unlike input_size
        "input_size": None if height == width else data["input_size"],
        "input_img_mode": notes_of(model.pretrained_cfg).get("input_img_mode"),
        **{key: data[key] for key in ("mean", "std", "crop_pct", "interpolation")},
    }
    module = variant_of(settings["model"]).module
    if module not in ("timm_refined", "__main__"):
        settings["device_modules"].append(module)
    if source.has_config and recipe.get("pretrained"):
        settings["pretrained_path"] = str(weights_file(PretrainedCfg(**create_args["pretrained_cfg"])).absolute())
    return settings


def _as_text(name: str, settings: dict[str, Any]) -> str:
    """The recipe's own lines, each of which has one key, and then the settings that add to them or replace them."""
    title, _, hardware, *lines = recipes()[name].splitlines()
    kept = [line for line in lines if line.partition(":")[0] not in settings]
    given = {key: value for key, value in settings.items() if value is not None}
    # As lists in place of tuples, and in ASCII, since train.py reads the file in the locale's encoding.
    dumped = yaml.safe_dump(json.loads(json.dumps(given)), sort_keys=False, default_flow_style=None)
    command = "# Command: python train.py -c THIS_FILE --amp"
    return "\n".join([title, command, hardware, *kept, "", "# This run", dumped])


def write_recipe(
    name: str, out: Path | None, model: str | None = None, data_dir: Path | None = None, prepare: Path | None = None
) -> str:
    """Return the YAML of a recipe, and write it to `out`. With `model` or `data_dir` it is a complete run."""
    if prepare and not data_dir:
        raise ValueError("--prepare needs --data-dir")
    text = recipes()[name]
    recipe = yaml.safe_load(text)
    if model or data_dir:
        source = find_source(model or recipe["model"])
        with loading(source):
            settings = _model_settings(source, recipe)
        if data_dir:
            photos = find_photos(data_dir)
            if "class_map" in recipe and len(photos.class_map) != recipe["num_classes"]:
                raise ValueError(f"{name} is for {recipe['num_classes']} classes; give a folder of just those")
            settings |= {
                "data_dir": str((prepare or data_dir).absolute()),
                "train_split": "train" if prepare else photos.train_name,
                "val_split": "validation" if prepare else photos.validation_name,
                "num_classes": len(photos.class_map),
                "class_map": photos.class_map,
            }
        text = _as_text(name, settings)
    if out and out.is_file() and out.read_bytes() not in (text.encode(), b""):
        raise ValueError(f"{out} holds something else, perhaps your edits; delete it, or choose another name")
    if data_dir and prepare:
        prepare_photos(photos, data_dir, prepare)
    elif data_dir:
        check_photos(photos, data_dir)
    if out:
        write_whole(out, text.encode())
    return text
