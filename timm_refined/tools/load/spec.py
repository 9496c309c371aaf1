"""`ModelSpec`: all that is known of a model before it is built."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import Any

from timm.data import resolve_data_config
from timm.layers import to_2tuple
from timm.models import PretrainedCfg, get_arch_name, is_model, parse_model_name, resolve_model_input_args
from torch import nn

from ...models.trunk import HEAD_NOTES
from ...models.variants import variant_of
from ...weights.layouts import STEM, Weights, has_timms_layout, head_classes
from ..config import Config, check_types, notes_of
from .source import ModelSource, find_source, handing_on, read_json


def per_channel(values: Sequence[float], channels: int) -> tuple[float, ...]:
    """A mean or a deviation. As in timm, one that is for other channels gives each channel its average."""
    return tuple(values) if len(values) == channels else (sum(values) / len(values),) * channels


# What a source turned out to hold. `ModelSource.kind` says only where it lies.
Format = Enum("Format", "NAME TIMM_FOLDER TRANSFORMERS_FOLDER CHECKPOINT BARE_WEIGHTS MODULE")


@dataclass(frozen=True)
class ModelSpec:
    """The size of its input is `size`. `with_arguments` keeps that in step with an `img_size` for the constructor."""

    format: Format
    name: str  # in timm's registry
    origin: Config  # timm's config as it was found. It says where the weights are.
    preprocessing: Config  # a key that is missing is one that the source does not state
    arguments: dict[str, Any] = field(default_factory=dict)  # of its constructor
    labels: Config = field(default_factory=dict)  # label_names and label_descriptions
    notes: dict[str, Any] = field(default_factory=dict)  # the task, the colour mode and so on
    license: str | None = None
    description: str | None = None
    weights: Weights | nn.Module | None = None  # where they have been read already
    follows_size: bool = False  # whether the model is built for the size that the user asks for
    run_args: dict[str, Any] = field(default_factory=dict)  # of train.py, for a checkpoint

    @property
    def size(self) -> tuple[int, ...]:
        """The height and width that it is fed. It is empty for bare weights, which state none."""
        return tuple(self.preprocessing.get("input_size", ())[1:])

    @property
    def default_size(self) -> tuple[int, ...]:
        """The height and width that timm would train it at, whatever its arguments."""
        return tuple(self.origin["input_size"][1:])

    @property
    def channels(self) -> int:
        return self.preprocessing["input_size"][0] if self.size else self.arguments.get("in_chans", 3)

    @property
    def num_classes(self) -> int:
        return (self.origin | self.arguments)["num_classes"]

    @property
    def weights_cfg(self) -> PretrainedCfg:
        return PretrainedCfg(**self.origin)

    def with_new_head(self, labels: Config) -> "ModelSpec":
        return replace(self, labels=labels, notes=self.notes | dict.fromkeys(HEAD_NOTES))

    def with_arguments(self, **arguments: Any) -> "ModelSpec":
        """The model built with these too. What held only for its head, its channels or its size is left behind."""
        spec, num_classes = self, arguments.get("num_classes", self.num_classes)
        if num_classes != self.num_classes:
            spec = self.with_new_head(stated_labels(self.origin, num_classes))
        notes, preprocessing = dict(spec.notes), dict(spec.preprocessing)
        channels = arguments.get("in_chans", self.channels)
        if channels != self.channels:
            notes["input_img_mode"] = None
        size = to_2tuple(arguments["img_size"]) if "img_size" in arguments else self.size
        if size:
            preprocessing["input_size"] = (channels, *size)
        for key in ("mean", "std"):
            if values := preprocessing.get(key):  # the average of three colours suits grey photos, and no other bands
                is_known = channels == 1 or len(values) in (1, channels)
                preprocessing[key] = per_channel(values, channels) if is_known else None
        return replace(spec, arguments=self.arguments | arguments, notes=notes, preprocessing=preprocessing)

    def with_weights(self, weights: Weights) -> "ModelSpec":
        """With tensors that have been read. Those of a Swin or of our models show their classes and channels."""
        spec = replace(self, weights=weights)
        if STEM in weights and has_timms_layout(weights):
            return spec.with_arguments(num_classes=head_classes(weights), in_chans=weights[STEM].shape[1])
        return spec


def stated_labels(cfg: Config, num_classes: int) -> Config:
    """The class names in a config, unless they were written for another head."""
    names = cfg.get("label_names") or []
    if isinstance(names, dict):  # by index, with gaps
        by_index = {int(index): name for index, name in names.items()}
        count = max(max(by_index) + 1, cfg.get("num_classes", 0))
        names = [by_index.get(index, str(index)) for index in range(count)] if count == num_classes else []
    if not names or len(names) != num_classes:
        return {}
    return {"label_names": list(names), "label_descriptions": cfg.get("label_descriptions")}


def spec_of_config(format: Format, cfg: Config) -> ModelSpec:
    """What a `pretrained_cfg` states."""
    check_types(cfg)
    return ModelSpec(
        format=format,
        name=cfg["architecture"],
        origin=cfg,
        preprocessing=resolve_data_config(pretrained_cfg=cfg, use_test_size=True),
        labels=stated_labels(cfg, cfg["num_classes"]),
        notes=notes_of(cfg),
        license=cfg.get("license"),
        description=cfg.get("description"),
    )


def spec_in_timm(source: ModelSource, architecture: Any, **changes: Any) -> ModelSpec:
    """What timm knows by a name, or finds in a folder or a repository that names this `architecture`."""
    parse_model_name(str(source))  # it explains a path or a repository that lacks its prefix
    if not isinstance(architecture, str):
        raise ValueError(f"{source.location} is no timm name, and has no config.json that names a timm architecture")
    if not is_model(architecture):
        raise ValueError(
            f"Unknown model ({get_arch_name(architecture)}). "
            "If it is a variant of yours, give the module that registers it as --import MODULE"
        )
    with handing_on("its config cannot be read"):
        saved = resolve_model_input_args(str(source), **changes)
    name, cfg = saved.pop("model_name"), {"num_classes": 1000} | saved.pop("pretrained_cfg")
    check_types(saved)
    defaults = {key: value for key, value in variant_of(name).arguments.items() if key not in saved}
    if source.has_config:  # which has its own classes
        defaults["num_classes"] = saved.pop("num_classes", None) or cfg["num_classes"]
    spec = spec_of_config(Format.TIMM_FOLDER if source.has_config else Format.NAME, cfg | {"architecture": name})
    return replace(spec, arguments=saved).with_arguments(**defaults)


def spec_of_source(name: str | Path | ModelSource, **changes: Any) -> ModelSpec:
    """For a model that other weights belong to. `changes` are timm's keywords that replace or overlay its config."""
    source = name if isinstance(name, ModelSource) else find_source(name)
    if source.kind in ("file", "onnx"):
        raise ValueError(f"{source} is a file, but a timm name, a model folder or hf-hub:USER/NAME is needed here")
    architecture = read_json(source).get("architecture") if source.has_config else source.location
    return spec_in_timm(source, architecture, **changes)
