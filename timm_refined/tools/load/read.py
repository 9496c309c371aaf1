"""`read_spec` picks the reader for a source. A reader returns a `ModelSpec`, and builds nothing."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from timm.models import get_model_input_config, is_model_in_modules
from timm.utils import unwrap_model
from torch import nn
from torch.nn.utils import prune

from ...weights.layouts import Weights, dimensions_of, has_timms_layout, head_classes
from ...weights.read import STANDARD_NAMES, read_saved, read_weights
from ..config import Config
from ..outputs import task_of_problem
from .checkpoint import is_run, read_checkpoint, saved_weights
from .foreign import read_swin, read_transformers_folder
from .options import Options
from .source import UNFINISHED, ModelSource, find_source, license_of, read_json
from .spec import Format, ModelSpec, spec_in_timm, spec_of_config, spec_of_source


def read_module(module: nn.Module) -> ModelSpec:
    model: Any = unwrap_model(module)
    if not hasattr(model, "num_classes") or not hasattr(model, "pretrained_cfg"):
        raise ValueError("it is no whole timm model. For features, build one with num_classes=0")
    if prune.is_pruned(model):
        raise ValueError("the model has pruning masks; make them permanent with torch.nn.utils.prune.remove")
    takes = get_model_input_config(model)
    num_classes = getattr(model.get_classifier(), "out_features", model.num_classes)  # also of a head put in by hand
    arguments = {"num_classes": num_classes, "in_chans": takes["input_size"][0]}
    if takes["fixed_input_size"]:
        arguments["img_size"] = takes["input_size"][1:]
    spec = spec_of_config(Format.MODULE, {"num_classes": -1} | model.pretrained_cfg).with_arguments(**arguments)
    return replace(spec, weights=model, license=None, description=None)  # it may have been trained since those


def read_name(source: ModelSource, options: Options) -> ModelSpec:
    spec = spec_in_timm(source, source.location)
    is_a_variant_with_weights = not spec.origin.get("tag") and spec.weights_cfg.has_weights
    if is_a_variant_with_weights and options.names_the_classes:  # only its weights know how many there are
        return replace(spec, origin=spec.origin | {"num_classes": head_classes(read_weights(spec.weights_cfg))})
    return spec


def read_timm_folder(folder: ModelSource, config: Config, weights: Weights | None) -> ModelSpec:
    spec = spec_in_timm(folder, config["architecture"])
    return spec if weights is None else spec.with_weights(weights)


def read_bare_weights(source: ModelSource, weights: Weights, options: Options) -> ModelSpec:
    if not options.base:
        return read_swin(weights, source.location, {}, options)
    spec = spec_of_source(options.base)
    if is_model_in_modules(spec.name, ["swin_transformer"]) and has_timms_layout(weights):
        spec = spec.with_arguments(**dimensions_of(weights))
    return replace(spec.with_weights(weights), format=Format.BARE_WEIGHTS, labels={}, license=None, description=None)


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


def _with_additions(spec: ModelSpec, folder: ModelSource, config: Config) -> ModelSpec:
    """What a folder holds beside its model: a licence, and a task where transformers has recorded one."""
    task = {"task": task_of_problem(config["problem_type"])} if "problem_type" in config else {}
    return replace(spec, notes=spec.notes | task, license=license_of(folder, config))


def _read(source: ModelSource, options: Options) -> ModelSpec:
    if source.kind == "name":
        return read_name(source, options)
    saved: Any = None if source.has_config else read_saved(source.weights_cfg)
    if is_run(saved):
        return read_checkpoint(source, saved, options)
    weights = None if source.has_config else saved_weights(saved, source)
    folder, config = _config_of(source, options)
    if "architecture" in config:
        return _with_additions(read_timm_folder(folder, config, weights), folder, config)
    if config or weights is None:
        return _with_additions(read_transformers_folder(folder, config, weights, options), folder, config)
    return read_bare_weights(source, weights, options)


def read_spec(source: str | Path | nn.Module, options: Options) -> ModelSpec:
    """What a source states. Of the options, only `base` adds to that. Those that it has no use for are refused."""
    if isinstance(source, nn.Module):
        options.refuse("the model is built already", "base", "model_kwargs")
        return read_module(source)
    found = find_source(source)
    if found.kind == "onnx":
        raise ValueError("it is an export; name the model that it came from")
    spec = _read(found, options)
    if spec.format in (Format.NAME, Format.TIMM_FOLDER):
        options.refuse("it has a config of its own", "base")
    if spec.format is not Format.BARE_WEIGHTS:
        options.refuse("it holds its model's arguments", "model_kwargs")
    return spec
