"""`load_model`: each kind of source gives a timm model, whose config is then completed in one place."""

import copy
import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import infer_imagenet_subset, resolve_input_data_config
from timm.models import PretrainedCfg, get_model_input_config, is_model_in_modules
from timm.utils import unwrap_model
from torch import nn
from torch.nn.utils import prune

from ...weights.layouts import Weights, dimensions_of, has_timms_layout
from ...weights.read import read_weights
from .checkpoint import create_with_weights, load_run, read_run
from .config import INTERPOLATIONS, Config, as_notes, notes_of
from .foreign import load_swin, transformers_config
from .labels import given_labels, imagenet_labels, is_imagenet_head, saved_labels
from .options import Options
from .source import ModelSource, creation_args, find_source, loading, read_json

_KEPT = ("architecture", "first_conv", "classifier", "license", "description")
_TASKS = {"single_label_classification": None, "multi_label_classification": "multilabel", "regression": "regression"}


def _from_model(model: Any) -> Any:
    """A copy, since the tools change it."""
    model = unwrap_model(model)
    if not hasattr(model, "num_classes") or not hasattr(model, "pretrained_cfg"):
        raise ValueError("it is no whole timm model. For features, build one with num_classes=0")
    if prune.is_pruned(model):
        raise ValueError("the model has pruning masks; make them permanent with torch.nn.utils.prune.remove")
    model = copy.deepcopy(model).to("cpu", torch.float32)
    model.num_classes = getattr(model.get_classifier(), "out_features", model.num_classes)  # of a head put in by hand
    model.pretrained_cfg |= {"license": None, "description": None}  # it may have been trained since
    return model


def _from_name(source: ModelSource, options: Options) -> Any:
    """A registered name, or a folder or repository in timm's format."""
    if options.base:
        raise ValueError("it has a config of its own, so leave out --base")
    model: Any = timm.create_model(**creation_args(source), pretrained=True)
    cfg = model.pretrained_cfg
    # timm's own weights leave out ImageNet's names. Anyone's folder may bear the tag that it was fine-tuned from.
    is_timms = source.kind == "name" or (source.kind == "hf-hub" and source.location.startswith("timm/"))
    subset = infer_imagenet_subset(model)
    if is_timms and cfg.get("tag") and subset and not cfg.get("label_names"):
        cfg |= imagenet_labels(subset)
    return model


def _from_folder(source: ModelSource, options: Options, file: Path | None = None) -> Any:
    """A folder or a repository, with its own weights or with those of another `file` in it."""
    config = read_json(source)
    weights_cfg = PretrainedCfg(file=str(file))
    if file is None and source.kind == "hf-hub":
        weights_cfg = PretrainedCfg(hf_hub_id=source.location, architecture="Swin")
    elif file is None:
        weights_cfg = PretrainedCfg(source="local-dir", file=source.location)

    if "architecture" not in config:
        options = replace(options, model_kwargs=None)  # those are for weights without a config
        model = load_swin(read_weights(weights_cfg), source.location, transformers_config(source), options)
    elif file:
        model = create_with_weights(creation_args(source), read_weights(weights_cfg), file)
    else:
        model = _from_name(source, options)
    if "problem_type" in config:  # as transformers records the task
        notes = notes_of(model.pretrained_cfg) | {"task": _TASKS[config["problem_type"]]}
        model.pretrained_cfg["notes"] = as_notes(notes)
    return model


def _from_bare_weights(weights: Weights, path: Path, options: Options) -> Any:
    folder = ModelSource("local-dir", str(path.parent))
    config = read_json(folder)
    if config.get("model_type") == "swin" or ("architecture" in config and not options.base):
        return _from_folder(folder, options, path)
    if not options.base:
        return load_swin(weights, str(path), {}, options)
    create_args = creation_args(find_source(options.base))
    if is_model_in_modules(create_args["model_name"], ["swin_transformer"]) and has_timms_layout(weights):
        create_args |= dimensions_of(weights)
    model = create_with_weights(create_args | (options.model_kwargs or {}), weights, path)
    model.pretrained_cfg |= {"label_names": None, "license": None, "description": None}  # those are the base's
    return model


def _preprocessing(model: Any, options: Options) -> Config:
    cfg, channels = model.pretrained_cfg, get_model_input_config(model)["input_size"][0]
    given = options.preprocessing(channels)
    # timm averages a mean of three colours for any other number of channels. That suits grey photos only.
    unstated = [key for key in ("mean", "std") if key not in given]
    unknown = [key for key in unstated if channels != 1 and len(cfg[key]) not in (1, channels)]
    config = resolve_input_data_config(model, dict.fromkeys(unknown, 1.0) | given, use_test_size=True)
    if config["interpolation"] not in INTERPOLATIONS:
        raise ValueError(
            f"the interpolation is {config['interpolation']!r}; give --interpolation, "
            f"which is one of {', '.join(INTERPOLATIONS)}"
        )
    positive = [config["crop_pct"], *config["std"]]
    if not all(map(math.isfinite, [*positive, *config["mean"]])) or min(positive) <= 0 or options.crop_pct == 0:
        raise ValueError("the mean must be finite, and the std and crop_pct above 0")
    return config | dict.fromkeys(unknown)


def _labels(model: Any, options: Options) -> Config:
    labels = given_labels(options, model.num_classes) or saved_labels(model.pretrained_cfg, model.num_classes)
    head = getattr(model.get_classifier(), "weight", None)
    if not labels and isinstance(head, torch.Tensor) and is_imagenet_head(head):
        return imagenet_labels()
    return labels


def complete_config(model: Any, options: Options) -> None:
    """Replace a model's config by one that describes it as it now is."""
    cfg = model.pretrained_cfg
    preprocessing = _preprocessing(model, options)
    notes: dict[str, Any] = notes_of(cfg)
    if cfg.get("num_classes") != model.num_classes:  # the notes hold only for the head that they were written for
        notes |= {"task": None, "multilabel_threshold": None}
    if cfg["input_size"][0] != preprocessing["input_size"][0]:  # and for those channels
        notes["input_img_mode"] = None
    if options.transparency:
        notes["transparency"] = options.transparency
    model.pretrained_cfg = model.default_cfg = {
        **{key: cfg[key] for key in _KEPT if cfg.get(key)},
        **preprocessing,
        **_labels(model, options),
        "num_classes": model.num_classes,
        "notes": as_notes(notes),
    }


def _load(source: ModelSource, options: Options) -> Any:
    if source.has_config:
        model = _from_folder(source, options)
    elif source.kind == "name":
        model = _from_name(source, options)
    else:
        path = Path(source.location)
        weights = read_weights(PretrainedCfg(file=str(path)))
        if run := read_run(path):
            model = load_run(run, weights, path, options)
            options = replace(options, labels=None, class_map=None, data_dir=None)  # it has followed these
        else:
            model = _from_bare_weights(weights, path, options)
    complete_config(model, options)
    return model


def load_model(model: str | Path | nn.Module, options: Options | None = None) -> Any:
    """A timm model in evaluation mode on the CPU, which the caller may change."""
    options = options or Options()
    if isinstance(model, nn.Module):
        loaded = _from_model(model)
        complete_config(loaded, options)
    else:
        source = find_source(model)
        if source.kind == "onnx":
            raise ValueError(f"{source} is an export; name the model that it came from")
        with loading(source):
            loaded = _load(source, options)
    if loaded.num_classes and not loaded.pretrained_cfg.get("label_names"):
        logging.getLogger("timm_refined").warning("the classes are numbers; --class-map or --data-dir names them")
    return loaded.eval()
