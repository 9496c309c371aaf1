"""`load_model`. Each kind of source has a loader, which returns a timm model and what that source states about it."""

import copy
import logging
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import infer_imagenet_subset
from timm.models import get_model_input_config, is_model_in_modules
from timm.utils import unwrap_model
from torch import nn
from torch.nn.utils import prune

from ...weights.layouts import Weights, dimensions_of, has_timms_layout
from ...weights.read import STANDARD_NAMES, read_saved, read_weights, weights_in
from ..config import Config, as_notes, notes_of
from .checkpoint import create_with_weights, is_run, load_run
from .complete import complete_config
from .foreign import load_swin, transformers_config
from .labels import imagenet_labels
from .options import Options
from .source import UNFINISHED, ModelSource, creation_args, find_source, license_of, loading, read_json

_TASKS = {"single_label_classification": None, "multi_label_classification": "multilabel", "regression": "regression"}


def stated_in_config(model: Any, keys: tuple[str, ...] = ("license", "description")) -> Config:
    """The labels and notes of a model's own config, as far as they still hold, and these other keys."""
    cfg = model.pretrained_cfg
    notes: dict[str, Any] = notes_of(cfg)
    if cfg.get("num_classes") != model.num_classes:  # they were written for another head
        notes |= {"task": None, "multilabel_threshold": None}
    if cfg["input_size"][0] != get_model_input_config(model)["input_size"][0]:  # or for other channels
        notes["input_img_mode"] = None
    keys += ("label_names", "label_descriptions", "num_classes")
    return {key: cfg[key] for key in keys if cfg.get(key)} | {"notes": as_notes(notes)}


def _from_model(model: Any, options: Options) -> tuple[Any, Config]:
    """A copy, since the tools change it."""
    options.refuse("the model is built already", "base", "model_kwargs")
    model = unwrap_model(model)
    if not hasattr(model, "num_classes") or not hasattr(model, "pretrained_cfg"):
        raise ValueError("it is no whole timm model. For features, build one with num_classes=0")
    if prune.is_pruned(model):
        raise ValueError("the model has pruning masks; make them permanent with torch.nn.utils.prune.remove")
    model = copy.deepcopy(model).to("cpu", torch.float32)
    model.num_classes = getattr(model.get_classifier(), "out_features", model.num_classes)  # of a head put in by hand
    return model, stated_in_config(model, keys=())  # it may have been trained since its licence was written


def _from_timm(source: ModelSource, config: Config | None, options: Options) -> tuple[Any, Config]:
    """A registered name, or a folder or repository in timm's format."""
    options.refuse("it has a config of its own", "base", "model_kwargs")
    model: Any = timm.create_model(**creation_args(source, config), pretrained=True)
    stated = stated_in_config(model)
    # timm's own weights leave out ImageNet's names. Anyone's folder may bear the tag that it was fine-tuned from.
    is_timms = source.kind == "name" or (source.kind == "hf-hub" and source.location.startswith("timm/"))
    subset = infer_imagenet_subset(model)
    if is_timms and model.pretrained_cfg.get("tag") and subset and "label_names" not in stated:
        stated |= imagenet_labels(subset)
    return model, stated


def _config_of(source: ModelSource, options: Options) -> tuple[ModelSource, Config]:
    """The folder that these weights lie in, and its config. That is empty unless it describes them."""
    path = Path(source.location)
    folder = source if source.has_config else ModelSource("local-dir", str(path.parent))
    if source.kind == "file" and (options.base or path.name not in STANDARD_NAMES):
        return folder, {}
    config = read_json(folder)
    if UNFINISHED in config:
        raise ValueError("the command that wrote it was stopped; run that again")
    if source.kind == "file" and "architecture" not in config and config.get("model_type") != "swin":
        return folder, {}
    return folder, config


def _with_base(weights: Weights, name: str, base: str | Path, arguments: dict[str, Any]) -> tuple[Any, Config]:
    create_args = creation_args(find_source(base))
    if is_model_in_modules(create_args["model_name"], ["swin_transformer"]) and has_timms_layout(weights):
        create_args |= dimensions_of(weights)
    model = create_with_weights(create_args | arguments, weights, name)
    return model, {"notes": stated_in_config(model)["notes"]}  # the names and the licence are the base's alone


def _from_weights(
    source: ModelSource, weights: Weights | None, options: Options, if_bare: dict[str, Any]
) -> tuple[Any, Config]:
    """A folder, a repository, or a file whose `weights` have been read."""
    name = source.location
    folder, config = _config_of(source, options)
    if config:
        options.refuse("it has a config of its own", "model_kwargs")
    if weights is None and "architecture" not in config:
        weights = read_weights(source.weights_cfg)
    arguments = {} if config else if_bare | (options.model_kwargs or {})

    if weights is None:
        model, stated = _from_timm(source, config, options)
    elif "architecture" in config:
        model = create_with_weights(creation_args(folder, config), weights, name)
        stated = stated_in_config(model)
    elif config or source.has_config:
        model, stated = load_swin(weights, name, transformers_config(folder, config), arguments, options)
    elif options.base:
        return _with_base(weights, name, options.base, arguments)
    else:
        return load_swin(weights, name, {}, arguments, options)
    if "problem_type" in config:  # as transformers records the task
        stated["notes"] = as_notes(notes_of(stated) | {"task": _TASKS[config["problem_type"]]})
    return model, stated | {"license": license_of(folder, config)}


def read_model(source: ModelSource, options: Options, if_bare: dict[str, Any]) -> tuple[Any, Config]:
    """The model of any source, and what that states. `if_bare` are arguments for weights that have no config."""
    if source.kind == "name":
        return _from_timm(source, None, options)
    if source.has_config:
        return _from_weights(source, None, options, if_bare)
    if source.kind == "onnx":
        raise ValueError("it is an export; name the model that it came from")
    saved = read_saved(source.weights_cfg)
    if is_run(saved):
        return load_run(saved, source.location, options)
    return _from_weights(source, weights_in(saved, source.location), options, if_bare)


def load_model(
    model: str | Path | nn.Module, options: Options | None = None, if_bare: dict[str, Any] | None = None
) -> Any:
    """A timm model in evaluation mode on the CPU, which the caller may change."""
    options = options or Options()
    if isinstance(model, nn.Module):
        loaded, stated = _from_model(model, options)
        complete_config(loaded, stated, options)
    else:
        source = find_source(model)
        with loading(source):
            loaded, stated = read_model(source, options, if_bare or {})
            complete_config(loaded, stated, options)
    if loaded.num_classes and not loaded.pretrained_cfg.get("label_names"):
        logging.getLogger("timm_refined").warning("the classes are numbers; --class-map or --data-dir names them")
    return loaded.eval()
