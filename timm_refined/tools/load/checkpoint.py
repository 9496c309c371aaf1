"""Rebuilding the model of a train.py checkpoint, with the preprocessing that it was validated with."""

import argparse
import re
import shlex
from typing import Any

import timm
from timm.data import resolve_input_data_config
from timm.models import parse_model_name

from ...models.limits import check_limits
from ...models.variants import is_ours
from ...weights.check import check_fit
from ...weights.layouts import STEM, Weights, has_timms_layout, head_classes
from ...weights.read import weights_in
from ..config import Config, as_notes
from .labels import TORCHVISION_FOLDERS, named, names_in_class_map
from .options import Options
from .source import ModelSource, creation_args, find_source


def is_run(saved: Any) -> bool:
    """Whether train.py saved this. DeiT's trainer saves arguments too, under the same names but with other meanings."""
    args = saved.get("args") if isinstance(saved, dict) and "state_dict" in saved else None
    return isinstance(args, argparse.Namespace) and "model" in args and type(vars(args).get("input_size")) is not int


def create_with_weights(create_args: dict[str, Any], weights: Weights, name: str) -> Any:
    """The model that these arguments build, with the classes and channels of the weights, and filled with them."""
    if STEM in weights and has_timms_layout(weights):
        create_args = create_args | {"num_classes": head_classes(weights), "in_chans": weights[STEM].shape[1]}
    create_args = create_args | {"pretrained": False, "checkpoint_path": None}  # whatever a file says
    check_limits(create_args)
    model = timm.create_model(**create_args)
    if is_ours(create_args["model_name"]):
        check_fit(weights, model.state_dict(), weights, name)
    model.load_state_dict(weights)
    return model


def _starting_model(recorded: str, options: Options) -> ModelSource:
    """A registered name and a commit on the Hub stay what they were. A folder or a branch may have changed."""
    kind, location = parse_model_name(recorded)
    if kind is None:
        options.refuse(f"it names its model, {recorded}", "base")
        return ModelSource("name", location)
    if options.base:
        return find_source(options.base)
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


def _labels(args: dict[str, Any], num_classes: int) -> Config:
    class_map = args.get("class_map")
    if isinstance(class_map, dict) and str(args.get("dataset")).lower() in TORCHVISION_FOLDERS:
        return named(sorted(class_map))  # torchvision numbers the folders itself
    if isinstance(class_map, dict):  # as `recipe` writes it
        return named(names_in_class_map(class_map, num_classes))
    fields = [name.strip() for name in (args.get("target_key") or "").split(",")]
    return named(fields) if len(fields) == num_classes > 1 else {}  # a multi-label data set may have a field a class


def _description(run: dict[str, Any], args: dict[str, Any]) -> str:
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
    # Before that it always cropped the centre, and fed --input-size, or else --img-size, or else the config's size.
    img_size = None if args.get("input_size") else args.get("img_size")
    as_it_was = {"model_kwargs": None, "crop_mode": "center", "img_size": img_size}
    config = resolve_input_data_config(model, args | as_it_was)
    # Our configs once ignored the size that a model was built for.
    size_is_stated = args.get("img_size") or args.get("input_size") or options.size
    was_resized = "img_size" in (args.get("model_kwargs") or {}) and config["input_size"][1:] != named_size[1:]
    if was_resized and not size_is_stated and is_ours(model.pretrained_cfg["architecture"]):
        built, default = ("{} {}".format(*size[1:]) for size in (config["input_size"], named_size))
        raise ValueError(
            f"it does not say at which size it was trained. Add --size {built}, "
            f"or --size {default} if the run used timm_refined 0.2 or earlier"
        )
    return config


def _model_arguments(args: dict[str, Any]) -> dict[str, Any]:
    """What train.py gave `create_model`, as far as that shapes the outputs."""
    flags = {
        "num_classes": args.get("num_classes"),
        "in_chans": args["input_size"][0] if args.get("input_size") else args.get("in_chans"),
        "global_pool": args.get("gp"),
        "bn_eps": args.get("bn_eps"),
        "pretrained_cfg_overlay": args.get("pretrained_cfg_overlay"),
    }
    return flags | (args.get("model_kwargs") or {})


def load_run(run: dict[str, Any], name: str, options: Options) -> tuple[Any, Config]:
    options.refuse("a checkpoint of train.py holds its model's arguments", "model_kwargs")
    args = vars(run["args"])
    notes = _notes(args)
    validated = run["state_dict"] if args.get("model_ema_force_cpu") else run  # an average on the CPU never is
    script_args = args if "task" in args else None  # from timm 1.0.32 on, a model is built for its input
    create_args = creation_args(_starting_model(args["model"], options), None, script_args, **_model_arguments(args))
    model = create_with_weights(create_args, weights_in(validated, name), name)
    stated = _preprocessing(model, args, tuple(create_args["pretrained_cfg"]["input_size"]), options)
    stated |= _labels(args, model.num_classes)
    return model, stated | {"notes": notes, "description": _description(run, args), "run_args": args}
