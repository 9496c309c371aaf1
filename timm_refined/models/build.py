"""From a registered name to a model, through timm's builder."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any

from timm.layers import to_2tuple
from timm.models import (
    PretrainedCfg,
    build_model_with_cfg,
    get_arch_pretrained_cfgs,
    model_entrypoint,
    resolve_pretrained_cfg,
)
from timm.models.swin_transformer import SwinTransformer

from ..weights.check import check_layout
from ..weights.layouts import Weights, head_classes
from ..weights.load import is_for_transfer, load_weights
from ..weights.parts import LAYER_ARGUMENTS
from ..weights.read import WeightsError, describe_source, read_weights
from ..weights.resize import windows_of
from .trunk import Trunk, forget_head
from .variants import variant_of

_BUILDER_ARGS = {*signature(build_model_with_cfg).parameters, "features_only", "feature_cls", "pruned"}
GEOMETRY = ("img_size", "patch_size", "window_size", "always_partition")
SAVED_ARGS = "pretrained_model_args"  # timm's keyword for the arguments that weights were saved with
NEW_HEAD = -1  # the number of classes that train.py puts into a config, so that the saved head fits no model
TRUNK = {"first_conv": "patch_embed.proj", "classifier": "head.fc", "fixed_input_size": False}


def _cfg(hf_hub_id: str, license: str = "mit") -> dict[str, Any]:
    """The preprocessing is that of timm's Swin, whose remaining values are PretrainedCfg's defaults."""
    return TRUNK | {"crop_pct": 0.9, "pool_size": (7, 7), "hf_hub_id": hf_hub_id, "license": license}


SWIN_TINY = _cfg("microsoft/swin-tiny-patch4-window7-224@d00d478bfaf1f417d34a1186673ad4b4be264c51", "apache-2.0")
SWIN_TINY_22K = _cfg("timm/swin_tiny_patch4_window7_224.ms_in22k_ft_in1k@d80a6aa3419a7f825d780d7dfe7fbf78f4a65039")
SWIN_SMALL = _cfg("timm/swin_small_patch4_window7_224.ms_in1k")
SWIN_SMALL_22K = _cfg("timm/swin_small_patch4_window7_224.ms_in22k_ft_in1k@221ee757828e4772df860bd42ef476de78dd5fc6")


def default_geometry(name: str) -> dict[str, Any]:
    """The arguments that set the windows, as the entry point of a name or of a variant's root has them by default."""
    parameters = {**signature(Trunk).parameters, **signature(model_entrypoint(variant_of(name).root)).parameters}
    return {key: parameters[key].default for key in GEOMETRY}


def _saved_windows(
    model_class: type[SwinTransformer], model_args: dict[str, Any], name: str, saved_args: dict[str, Any] | None
) -> dict[str, tuple[int, int]]:
    """The window of each attention in saved weights. A position table alone does not tell height from width."""
    if not saved_args:
        return {}
    stated = default_geometry(name) | variant_of(name).arguments
    stated |= {key: value for key, value in saved_args.items() if value is not None}
    geometry = {key: stated[key] for key in GEOMETRY}
    return windows_of(model_class(**{**model_args, **geometry, "device": "meta", "weight_init": "skip"}))


def _stages_for(out_indices: Any, count: int) -> int:
    """How many stages these features need. For timm, a number stands for that many of the last ones."""
    return max(index % count for index in out_indices) + 1 if isinstance(out_indices, Sequence) else count


def _read(model_class: type[SwinTransformer], cfg: PretrainedCfg, kwargs: dict[str, Any]) -> Weights:
    """The weights that a config points to, after the user's filter, and checked against that config."""

    def users_filter(state_dict: dict[str, Any]) -> dict[str, Any]:
        # It gets a model of its own, since the number of classes of the real one follows from what it returns.
        model = model_class(**{key: value for key, value in kwargs.items() if key not in _BUILDER_ARGS})
        function = kwargs["pretrained_filter_fn"]
        return function(state_dict) if len(signature(function).parameters) == 1 else function(state_dict, model)

    weights = read_weights(cfg, kwargs.get("cache_dir"), users_filter if kwargs.get("pretrained_filter_fn") else None)
    check_layout(weights, describe_source(cfg))
    classes = head_classes(weights)
    if cfg.source and cfg.num_classes not in (classes, NEW_HEAD):
        raise WeightsError(f"The config states {cfg.num_classes} classes, but the weights beside it have {classes}.")
    return weights


def _with_weights(
    model_class: type[SwinTransformer], weights: Weights, cfg: PretrainedCfg, kwargs: dict[str, Any], /, **args: Any
) -> SwinTransformer:
    """The model that `args` describe, filled with these weights."""
    model = model_class(**args)
    windows = _saved_windows(model_class, args, str(cfg.architecture), kwargs.get(SAVED_ARGS))
    feature_stages = None
    if kwargs.get("features_only") and not kwargs["feature_cfg"].get("norm"):
        feature_stages = _stages_for(kwargs["feature_cfg"]["out_indices"], len(kwargs["depths"]))
    keep_head, strict = cfg.num_classes == model.num_classes, kwargs.get("pretrained_strict", True)
    load_weights(model, weights, cfg, windows, keep_head=keep_head, feature_stages=feature_stages, strict=strict)
    return model


def _has_other_weights(cfg: PretrainedCfg) -> bool:
    """Whether a config bears a tag, but points to other weights than the tag's. A folder says its origin itself."""
    tagged = get_arch_pretrained_cfgs(str(cfg.architecture)).get(f"{cfg.architecture}.{cfg.tag}")
    if cfg.source or not tagged:
        return False
    return bool(cfg.file or cfg.state_dict or cfg.url or cfg.hf_hub_id != tagged.hf_hub_id)


def _sizes(cfg: PretrainedCfg, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A model is fed the size that it is built for, unless that is the size of a folder which says otherwise."""
    if not kwargs.get("img_size"):
        return {}
    size = to_2tuple(kwargs["img_size"])
    sizes = {"input_size": (cfg.input_size[0], *size)}
    if not cfg.source:
        return sizes
    is_as_saved = size == to_2tuple((kwargs.get(SAVED_ARGS) or {}).get("img_size"))
    was_set = size == tuple(cfg.test_input_size or ())[1:]  # by set_input_size, before the model was saved
    return {} if is_as_saved and not was_set else sizes | {"test_input_size": None}


def _differences(cfg: PretrainedCfg, pretrained: bool, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Where the config of this model differs from that of its name."""
    differences: dict[str, Any] = {"architecture": cfg.architecture}
    if _has_other_weights(cfg):
        differences |= {"tag": None, "license": None}
    if not pretrained:  # timm expects it to keep its tag
        differences["license"] = None
    differences |= _sizes(cfg, kwargs)
    # A config cannot hold a layer. So one that the name does not imply makes it a name that opens as no model.
    implied = variant_of(str(cfg.architecture)).layers
    for argument, (_, default) in LAYER_ARGUMENTS.items():
        if kwargs.get(argument, default) is not implied.get(argument, default):
            differences["architecture"] += f"+{argument}"
    return differences


def build(model_class: type[SwinTransformer], name: str, pretrained: bool, **kwargs: Any) -> Any:
    """timm's `build_model_with_cfg` for one of our names, or for a variant of it."""
    overlay = kwargs.pop("pretrained_cfg_overlay", None) or {}
    cfg = resolve_pretrained_cfg(name, kwargs.pop("pretrained_cfg", None), overlay)
    kwargs = variant_of(str(cfg.architecture)).layers | kwargs
    out_indices = kwargs.pop("out_indices", tuple(range(len(kwargs["depths"]))))
    kwargs["feature_cfg"] = {"flatten_sequential": True, "out_indices": out_indices, **kwargs.pop("feature_cfg", {})}
    differences = _differences(cfg, pretrained, kwargs)
    differences |= {key: overlay[key] for key in ("tag", "license", "input_size", "test_input_size") if key in overlay}

    constructor: Any = model_class
    if pretrained:
        weights = _read(model_class, cfg, kwargs)
        has_new_head = cfg.num_classes == NEW_HEAD or is_for_transfer(weights, cfg)
        if "num_classes" not in overlay and not has_new_head:  # the weights know their own classes
            cfg = replace(cfg, num_classes=head_classes(weights))
        constructor = partial(_with_weights, model_class, weights, cfg, kwargs)
    # With pretrained=True timm would read and load the weights itself: with no conversion, and not strictly for a new
    # head. So it gets False, and a partial that returns a filled model, which it can still wrap for features_only.
    model = build_model_with_cfg(constructor, name, False, cfg.to_dict(remove_null=False), **kwargs)
    model.pretrained_cfg.update(differences)
    if pretrained and cfg.num_classes == NEW_HEAD:
        forget_head(model.pretrained_cfg)
    return model
