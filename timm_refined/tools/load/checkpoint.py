"""Rebuilding the model of a train.py checkpoint, with the preprocessing that it was validated with."""

import argparse
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import resolve_input_data_config
from timm.models import PretrainedCfg, parse_model_name

from ...models.variants import is_ours
from ...weights.check import check_fit
from ...weights.layouts import STEM, Weights, has_timms_layout, head_classes
from ...weights.read import read_weights
from .config import Config, as_notes
from .labels import given_labels, named, names_in_class_map
from .options import Options
from .source import ModelSource, creation_args, find_source


def read_run(path: Path) -> dict[str, Any] | None:
    """All that a checkpoint of train.py holds, with its `args` as a dict. None for any other file of weights."""
    if path.suffix == ".safetensors":
        return None
    with torch.serialization.safe_globals([argparse.Namespace]):
        saved = torch.load(path, map_location="cpu", weights_only=True)
    args = vars(saved["args"]) if isinstance(saved.get("args"), argparse.Namespace) else {}
    # Other trainers, such as DeiT's, save arguments too, under the same names but with other meanings.
    if "model" not in args or "state_dict" not in saved or isinstance(args.get("input_size"), int):
        return None
    return saved | {"args": args}


def create_with_weights(create_args: dict[str, Any], weights: Weights, path: Path) -> Any:
    """The model that these arguments build, with the classes and channels of the weights, and filled with them."""
    if STEM in weights and has_timms_layout(weights):
        create_args = create_args | {"num_classes": head_classes(weights), "in_chans": weights[STEM].shape[1]}
    create_args = create_args | {"pretrained": False, "checkpoint_path": None}  # whatever a file says
    model = timm.create_model(**create_args)
    if is_ours(create_args["model_name"]):
        check_fit(weights, model.state_dict(), weights, str(path))
    model.load_state_dict(weights)
    return model


def _starting_model(recorded: str, base: str | Path | None) -> ModelSource:
    """A registered name and a commit on the Hub stay what they were. A folder or a branch may have changed."""
    kind, location = parse_model_name(recorded)
    if kind is None:
        if base:
            raise ValueError(f"it names its model, {recorded}, so leave out --base")
        return ModelSource("name", location)
    if base:
        return find_source(base)
    if kind == "hf-hub" and re.search(r"@[0-9a-f]{40}$", location):
        return ModelSource(kind, location)
    raise ValueError(
        f"its run started from {recorded}, which may have changed since. "
        f"If it has not, add --base {shlex.quote(recorded)}; otherwise give --base a copy of that model as it was"
    )


def _notes(args: dict[str, Any]) -> list[str]:
    if args.get("task") not in (None, "classification", "multilabel"):
        raise ValueError(f"a run with --task {args['task']} is not supported")
    if args.get("naflex_loader"):
        raise ValueError("a run with --naflex-loader is not supported")
    notes: dict[str, Any] = {"transparency": "ignored"}  # train.py drops the alpha channel
    if args.get("task") == "multilabel":
        notes |= {"task": "multilabel", "multilabel_threshold": args.get("multilabel_threshold", 0.5)}
    if not str(args.get("dataset")).lower().startswith("torch/"):  # torchvision's data sets ignore the mode
        notes["input_img_mode"] = args.get("input_img_mode")
    return as_notes(notes)


def _labels(args: dict[str, Any], num_classes: int, options: Options) -> Config:
    if options.data_dir and isinstance(args.get("class_map"), dict):  # it says more than folders can
        options = replace(options, data_dir=None)
    if options.data_dir and args.get("class_map") and not options.class_map:
        raise ValueError("its classes have the order of a class map, not of folders; give --class-map, not --data-dir")
    if given := given_labels(options, num_classes, args.get("train_split", "train")):
        return given
    if isinstance(args.get("class_map"), dict):  # as `recipe` writes it
        return named(names_in_class_map(args["class_map"], num_classes))
    fields = [name.strip() for name in (args.get("target_key") or "").split(",")]
    if len(fields) == num_classes > 1:  # a multi-label data set with a field for each class
        return named(fields)
    return {"label_names": None}  # and not those of the model that the run started from


def _description(run: dict[str, Any]) -> str:
    args = run["args"]
    start = "pretrained weights" if args.get("pretrained") or args.get("initial_checkpoint") else "scratch"
    text = f"Trained from {start} with timm's train.py."
    if run.get("metric") is None:
        return text
    text += f" After epoch {run.get('epoch')}, counting from 0, it recorded"
    if not args.get("val_split", True):
        return f"{text} a training loss of {float(run['metric']):.4g}."
    metric = args.get("eval_metric") or ("map" if args.get("task") == "multilabel" else "top1")
    # train.py scores the training photos where it finds no others, and a checkpoint does not tell which it was.
    return f"{text} {metric} = {float(run['metric']):.4g}, on held-out photos if the run had any, else on its own."


def _preprocessing(model: Any, args: dict[str, Any], named_size: tuple[int, ...], options: Options) -> Config:
    if "task" in args:  # from timm 1.0.32 on, train.py fits the model and its input together
        return resolve_input_data_config(model, args)
    # Before that it fed the config's size and always cropped the centre. Our configs once ignored `img_size`.
    config = resolve_input_data_config(model, args | {"model_kwargs": None, "crop_mode": "center"})
    size_is_stated = args.get("img_size") or args.get("input_size") or options.size
    was_resized = "img_size" in (args.get("model_kwargs") or {}) and config["input_size"][1:] != named_size[1:]
    if was_resized and not size_is_stated and is_ours(model.pretrained_cfg["architecture"]):
        built, default = ("{} {}".format(*size[1:]) for size in (config["input_size"], named_size))
        raise ValueError(
            f"it does not say at which size it was trained. Add --size {built}, "
            f"or --size {default} if the run used timm_refined 0.2 or earlier"
        )
    return config


def load_run(run: dict[str, Any], weights: Weights, path: Path, options: Options) -> Any:
    """`weights` are the run's moving average, if it has one."""
    args = run["args"]
    notes = _notes(args)
    if args.get("model_ema_force_cpu"):  # train.py never validates an average that it keeps on the CPU
        weights = read_weights(PretrainedCfg(state_dict=run["state_dict"]))
    create_args = creation_args(_starting_model(args["model"], options.base), args if "task" in args else None)
    named_size = tuple(create_args["pretrained_cfg"]["input_size"])
    create_args |= {"num_classes": args.get("num_classes")}
    passed_on = {
        "in_chans": args.get("in_chans") or (args.get("input_size") or [None])[0],
        "global_pool": args.get("gp"),
        "bn_eps": args.get("bn_eps"),
        "pretrained_cfg_overlay": args.get("pretrained_cfg_overlay"),
    }
    create_args |= {key: value for key, value in passed_on.items() if value is not None}
    create_args |= args.get("model_kwargs") or {}
    model = create_with_weights(create_args, weights, path)
    model.pretrained_cfg |= {
        **_preprocessing(model, args, named_size, options),
        **_labels(args, model.num_classes, options),
        "test_input_size": None,
        "test_crop_pct": None,
        "num_classes": model.num_classes,
        "notes": notes,
        "description": _description(run),
        "license": None,
    }
    return model
