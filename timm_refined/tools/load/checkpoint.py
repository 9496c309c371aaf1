"""The reader for a checkpoint of train.py: its model, and the preprocessing that it was validated with."""

import argparse
import re
import shlex
from dataclasses import replace
from typing import Any

from timm.data import resolve_data_config
from timm.layers import to_2tuple
from timm.models import parse_model_name

from ...models.build import SAVED_ARGS
from ...models.variants import is_ours
from ...weights.layouts import Weights
from ...weights.read import AVERAGED, weights_in
from ..config import Config, check_types
from ..notes import note
from .labels import TORCHVISION_FOLDERS, named, names_in_class_map
from .options import Options
from .source import ModelSource, find_source
from .spec import Format, ModelSpec, per_channel, spec_of_source

_CONFIG_KEYWORDS = ("pretrained_cfg", "pretrained_cfg_overlay")


def is_run(saved: Any) -> bool:
    """Whether train.py saved this. DeiT's trainer saves arguments too, under the same names but with other meanings."""
    args = saved.get("args") if isinstance(saved, dict) and "state_dict" in saved else None
    return isinstance(args, argparse.Namespace) and "model" in args and type(vars(args).get("input_size")) is not int


def _is_recent(args: dict[str, Any]) -> bool:
    """Whether the train.py of timm 1.0.32 or later wrote it, which is the first to have --task."""
    return "task" in args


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


def _notes(args: dict[str, Any]) -> dict[str, Any]:
    if args.get("task") not in (None, "classification", "multilabel"):
        raise ValueError(f"a run with --task {args['task']} is not supported")
    if args.get("naflex_loader"):
        raise ValueError("a run with --naflex-loader is not supported")
    notes: dict[str, Any] = {"transparency": "ignored"}  # train.py drops the alpha channel
    if args.get("task") == "multilabel":
        notes |= {"task": "multilabel", "multilabel_threshold": args.get("multilabel_threshold", 0.5)}
    if not str(args.get("dataset")).lower().startswith("torch/"):  # torchvision's data sets ignore the mode
        notes["input_img_mode"] = args.get("input_img_mode")
    if args.get("hflip") == 0:  # a later round must not mirror photos either
        notes["flips"] = "off"
    return notes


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
    caveat = "A checkpoint does not show whether the scored photos were kept out of training."
    return f"{text} {metric} = {float(run['metric']):.4g}. {caveat}"


def _size_flag(args: dict[str, Any]) -> tuple[int, int] | None:
    if args.get("input_size"):
        return tuple(args["input_size"][1:])
    return to_2tuple(args["img_size"]) if args.get("img_size") else None


def _arguments(args: dict[str, Any], start: ModelSpec) -> dict[str, Any]:
    """What train.py gave `create_model`, as far as that shapes the outputs."""
    flags = {
        "num_classes": args.get("num_classes"),
        "in_chans": args["input_size"][0] if args.get("input_size") else args.get("in_chans"),
        "global_pool": args.get("gp"),
        "bn_eps": args.get("bn_eps"),
    }
    is_built_for_a_size = start.origin.get("fixed_input_size") or "img_size" in start.arguments.get(SAVED_ARGS, {})
    if _is_recent(args) and is_built_for_a_size:  # a recent train.py builds such a model for its input
        flags["img_size"] = _size_flag(args)
    arguments = flags | (args.get("model_kwargs") or {})
    check_types(arguments)
    return {key: value for key, value in arguments.items() if value is not None and key not in _CONFIG_KEYWORDS}


def _preprocessing(spec: ModelSpec, args: dict[str, Any]) -> Config:
    """train.py's flags, and else the config of its model."""
    # An older train.py feeds the size in the model's config, and only our configs follow the model's `img_size`.
    is_fed_its_own = "img_size" in spec.arguments and (_is_recent(args) or is_ours(spec.name))
    own_size = spec.size if is_fed_its_own else spec.default_size
    config = resolve_data_config(pretrained_cfg=spec.origin)
    config |= {key: args[key] for key in config if args.get(key)}
    check_types(config)
    config |= {key: per_channel(config[key], spec.channels) for key in ("mean", "std")}
    config["input_size"] = (spec.channels, *(_size_flag(args) or own_size))
    if not _is_recent(args):  # an older train.py crops the centre, which is all of a photo that `recipe` has squashed
        config["crop_mode"] = (args.get("pretrained_cfg_overlay") or {}).get("crop_mode", "center")
    return config


def _check_size_is_known(spec: ModelSpec, args: dict[str, Any], options: Options) -> None:
    """Our configs once ignored the size that a model was built for, and an older train.py fed the config's."""
    size_is_stated = _is_recent(args) or _size_flag(args) or options.size
    built, default = ("{} {}".format(*size) for size in (spec.size, spec.default_size))
    was_resized = "img_size" in (args.get("model_kwargs") or {}) and built != default
    if was_resized and not size_is_stated and is_ours(spec.name):
        raise ValueError(
            f"it does not say at which size it was trained. Add --size {built}, "
            f"or --size {default} if the run used timm_refined 0.2 or earlier"
        )


def saved_weights(saved: Any, source: ModelSource) -> Weights:
    """The moving average if there is one, unless it was kept on the CPU, where train.py does not validate it."""
    if is_run(saved) and vars(saved["args"]).get("model_ema_force_cpu"):
        note("taking the trained weights, and not their moving average (EMA), which was never validated")
        saved = saved["state_dict"]
    elif isinstance(saved, dict) and any(saved.get(key) for key in AVERAGED):
        note("taking the moving average (EMA) of the weights, which a short run leaves nearly untrained")
    return weights_in(saved, source.location)


def read_checkpoint(source: ModelSource, run: dict[str, Any], options: Options) -> ModelSpec:
    args = vars(run["args"])
    notes = _notes(args)
    changes = {key: (args.get("model_kwargs") or {}).get(key, args.get(key)) for key in _CONFIG_KEYWORDS}
    start = spec_of_source(_starting_model(args["model"], options), **changes)
    spec = start.with_arguments(**_arguments(args, start)).with_weights(saved_weights(run, source))
    _check_size_is_known(spec, args, options)
    return replace(
        spec,
        format=Format.CHECKPOINT,
        preprocessing=_preprocessing(spec, args),
        labels=_labels(args, spec.num_classes),
        notes=notes,
        license=None,
        description=_description(run, args),
        run_args=args,
    )
