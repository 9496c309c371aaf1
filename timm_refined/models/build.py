"""From a registered name to a model, through timm's builder."""

from collections.abc import Sequence
from inspect import signature
from typing import Any

from timm.layers import to_2tuple
from timm.models import PretrainedCfg, build_model_with_cfg, get_arch_pretrained_cfgs, resolve_pretrained_cfg
from timm.models.swin_transformer import SwinTransformer

from ..weights.check import check_layout
from ..weights.layouts import Weights, head_classes
from ..weights.load import load_weights
from ..weights.parts import LAYER_ARGUMENTS
from ..weights.read import WeightsError, describe_source, read_weights
from ..weights.resize import windows_of
from .trunk import forget_head
from .variants import variant_of

_BUILDER_ARGS = {*signature(build_model_with_cfg).parameters, "features_only", "feature_cls", "pruned"}
TRUNK = {"first_conv": "patch_embed.proj", "classifier": "head.fc", "fixed_input_size": False}


def _cfg(hf_hub_id: str, license: str = "mit") -> dict[str, Any]:
    """The preprocessing is that of timm's Swin, whose remaining values are PretrainedCfg's defaults."""
    return TRUNK | {"crop_pct": 0.9, "pool_size": (7, 7), "hf_hub_id": hf_hub_id, "license": license}


SWIN_TINY = _cfg("microsoft/swin-tiny-patch4-window7-224@d00d478bfaf1f417d34a1186673ad4b4be264c51", "apache-2.0")
SWIN_TINY_22K = _cfg("timm/swin_tiny_patch4_window7_224.ms_in22k_ft_in1k@d80a6aa3419a7f825d780d7dfe7fbf78f4a65039")
SWIN_SMALL = _cfg("timm/swin_small_patch4_window7_224.ms_in1k")
SWIN_SMALL_22K = _cfg("timm/swin_small_patch4_window7_224.ms_in22k_ft_in1k@221ee757828e4772df860bd42ef476de78dd5fc6")


def default_geometry(name: str) -> dict[str, Any]:
    """The arguments that set the windows, for one of our names or for the model that a variant builds."""
    img_size, window_size = (64, 4) if variant_of(name).root == "winter_vit_conv_nano" else (224, 7)
    return {"img_size": img_size, "patch_size": 4, "window_size": window_size, "always_partition": False}


def _saved_windows(
    model_class: type[SwinTransformer], model_args: dict[str, Any], name: str, saved_args: dict[str, Any] | None
) -> dict[str, tuple[int, int]]:
    """The window of each attention in a model folder. A position table alone does not tell height from width."""
    if not saved_args:
        return {}
    stated = variant_of(name).arguments | saved_args
    geometry = {key: stated.get(key, default) for key, default in default_geometry(name).items()}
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
    if cfg.source and cfg.num_classes not in (classes, -1):
        raise WeightsError(f"The config states {cfg.num_classes} classes, but the weights beside it have {classes}.")
    return weights


def _build_pretrained(model_class: type[SwinTransformer], name: str, cfg: PretrainedCfg, **kwargs: Any) -> Any:
    """With our loading in place of timm's own, which stops being strict for a new head."""
    checkpoint = _read(model_class, cfg, kwargs)
    strict = kwargs.get("pretrained_strict", True)
    feature_stages = None
    if kwargs.get("features_only") and not kwargs["feature_cfg"].get("norm"):
        feature_stages = _stages_for(kwargs["feature_cfg"]["out_indices"], len(kwargs["depths"]))

    # The weights know their own classes, and a caller states others to ask for a new head. train.py states -1: in the
    # overlay, or from timm 1.0.32 on in the config itself.
    overlay = dict(kwargs.pop("pretrained_cfg_overlay", None) or {})
    overlay.setdefault("num_classes", -1 if cfg.num_classes == -1 else head_classes(checkpoint))

    def build_and_load(**model_args: Any) -> SwinTransformer:
        model = model_class(**model_args)
        windows = _saved_windows(model_class, model_args, str(cfg.architecture), kwargs.get("pretrained_model_args"))
        keep_head = overlay["num_classes"] == model.num_classes
        load_weights(model, checkpoint, cfg, windows, keep_head=keep_head, feature_stages=feature_stages, strict=strict)
        return model

    model: Any = build_model_with_cfg(build_and_load, name, False, pretrained_cfg_overlay=overlay, **kwargs)
    if overlay["num_classes"] == -1:
        forget_head(model.pretrained_cfg)
    return model


def _correct_origin(cfg: dict[str, Any], pretrained: bool) -> None:
    """A model without the weights of its tag has neither that tag nor its licence."""
    if not pretrained:
        cfg.update(tag=None, license=None)
        return
    if cfg.get("source"):  # a folder says these itself
        return
    tagged = get_arch_pretrained_cfgs(cfg["architecture"]).get(f"{cfg['architecture']}.{cfg.get('tag')}")
    is_local = any(cfg.get(key) for key in ("file", "state_dict", "url"))
    if tagged and (is_local or cfg.get("hf_hub_id") != tagged.hf_hub_id):
        cfg.update(tag=None, license=None)


def _correct_size(cfg: dict[str, Any], kwargs: dict[str, Any]) -> None:
    """A model is fed the size that it is built for, unless that is the size of a folder which says otherwise."""
    size = kwargs.get("img_size")
    saved_size = (kwargs.get("pretrained_model_args") or {}).get("img_size")
    if size and to_2tuple(size) != to_2tuple(saved_size):
        cfg["input_size"] = (cfg["input_size"][0], *to_2tuple(size))


def _correct_name(cfg: dict[str, Any], kwargs: dict[str, Any]) -> None:
    """A config cannot hold a layer. So one that the name does not imply makes it a name that opens as no model."""
    implied = variant_of(cfg["architecture"]).layers
    for argument, (_, default) in LAYER_ARGUMENTS.items():
        if kwargs.get(argument, default) is not implied.get(argument, default):
            cfg["architecture"] += f"+{argument}"


def build(model_class: type[SwinTransformer], name: str, pretrained: bool, **kwargs: Any) -> Any:
    """timm's `build_model_with_cfg` for one of our names, or for a variant of it."""
    overlay = kwargs.get("pretrained_cfg_overlay") or {}
    cfg = resolve_pretrained_cfg(name, kwargs.get("pretrained_cfg"), overlay)
    kwargs = variant_of(str(cfg.architecture)).layers | kwargs
    out_indices = kwargs.pop("out_indices", tuple(range(len(kwargs["depths"]))))
    kwargs["feature_cfg"] = {"flatten_sequential": True, "out_indices": out_indices, **kwargs.pop("feature_cfg", {})}
    if pretrained:
        model = _build_pretrained(model_class, name, cfg, **kwargs)
    else:
        model = build_model_with_cfg(model_class, name, False, **kwargs)
    # timm gives a model the config of its name. Correct what this model does not share with that, and the caller
    # has not stated.
    _correct_origin(model.pretrained_cfg, pretrained)
    _correct_size(model.pretrained_cfg, kwargs)
    _correct_name(model.pretrained_cfg, kwargs)
    model.pretrained_cfg.update({key: overlay[key] for key in ("tag", "license", "input_size") if key in overlay})
    return model
