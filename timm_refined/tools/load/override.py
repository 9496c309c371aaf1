"""Laying the user's options over a spec. A flag comes first, then the source, then the defaults of the model's name."""

from dataclasses import replace

from ..config import Config, check_preprocessing, check_types
from .labels import choose_labels
from .options import Options
from .spec import Format, ModelSpec, per_channel

_FLAGS = {
    "input_size": "--size H W",
    "mean": "--mean",
    "std": "--std",
    "crop_pct": "--crop-pct",
    "interpolation": "--interpolation",
}
WHOLE_PHOTO = {"crop_mode": "squash", "crop_pct": 1.0}  # a centre crop would cut off what lies at the edge


def _flags(options: Options, channels: int) -> Config:
    """The preprocessing that the user gave, under the keys of timm's config."""
    flags: Config = {"crop_pct": options.crop_pct, "interpolation": options.interpolation}
    if options.size:
        flags["input_size"] = (channels, *options.size)
    for key, values in options.normalisation().items():
        if len(values) not in (1, channels):
            raise ValueError(f"--{key} must have one value or {channels} values, not {len(values)}")
        if channels == 3 and max(values) > 1:
            scaled = " ".join(f"{value / 255:.3g}" for value in values)
            raise ValueError(f"--{key} is for pixels from 0 to 1, so divide by 255: --{key} {scaled}")
        flags[key] = per_channel(values, channels)
    return {key: value for key, value in flags.items() if value is not None}


def override(spec: ModelSpec, options: Options) -> ModelSpec:
    """The spec as the user wants it, complete and within the limits."""
    arguments = {"img_size": tuple(options.size)} if options.size and spec.follows_size else {}
    arguments |= {key: value for key, value in (options.model_kwargs or {}).items() if value is not None}
    check_types(arguments)
    spec = spec.with_arguments(**arguments)
    if spec.num_classes < 0:
        raise ValueError(f"num_classes cannot be {spec.num_classes}")

    preprocessing = spec.preprocessing | _flags(options, spec.channels)
    if missing := [flag for key, flag in _FLAGS.items() if key not in preprocessing]:
        raise ValueError(
            f"it does not say how it was fed. Give {', '.join(missing)}; "
            "or name a model that is fed in the same way, as in --base swin_tiny_patch4_window7_224"
        )
    check_preprocessing(preprocessing)
    labels = choose_labels(options, spec.labels, spec.num_classes, spec.run_args)
    notes = spec.notes | {"transparency": options.transparency or spec.notes.get("transparency")}
    return replace(spec, preprocessing=preprocessing, labels=labels, notes=notes)


def starting_point(spec: ModelSpec, preprocessing: Config) -> ModelSpec:
    """The spec as the start of a new model. A name takes this `preprocessing`, and any other source keeps its own."""
    follows_size = spec.follows_size or bool(spec.origin.get("fixed_input_size"))
    if spec.format is not Format.NAME:
        return replace(spec, follows_size=follows_size)
    size = spec.size if "img_size" in spec.arguments else spec.default_size  # and not a larger one for tests
    as_trained = {"input_size": (spec.channels, *size), "crop_pct": spec.origin["crop_pct"]}
    return replace(
        spec,
        follows_size=follows_size,
        preprocessing=spec.preprocessing | as_trained | preprocessing,
        notes=spec.notes | {"transparency": "ignored"},  # as in train.py
    )
