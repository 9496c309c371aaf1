"""From a registered name to a model, through timm's builder."""

from collections.abc import Sequence
from functools import partial
from inspect import signature
from typing import Any

from timm.models import PretrainedCfg, build_model_with_cfg, resolve_pretrained_cfg
from timm.models.swin_transformer import SwinTransformer

from ..layers.parts import PARTS
from ..weights.check import check_layout
from ..weights.layouts import Weights, head_classes
from ..weights.load import load_weights
from ..weights.read import WeightsError, describe_source, read_weights
from ..weights.resize import windows_of
from .variants import defaults_of

_BUILDER_ARGS = {*signature(build_model_with_cfg).parameters, "features_only", "feature_cls", "pruned"}


def _cfg(hf_hub_id: str, license: str = "mit") -> dict[str, Any]:
    """The preprocessing is that of timm's Swin, whose remaining values are PretrainedCfg's defaults."""
    shared = {"crop_pct": 0.9, "pool_size": (7, 7), "first_conv": "patch_embed.proj", "classifier": "head.fc"}
    return shared | {"fixed_input_size": False, "hf_hub_id": hf_hub_id, "license": license}


SWIN_TINY = _cfg("microsoft/swin-tiny-patch4-window7-224@d00d478bfaf1f417d34a1186673ad4b4be264c51", "apache-2.0")
SWIN_TINY_22K = _cfg("timm/swin_tiny_patch4_window7_224.ms_in22k_ft_in1k@d80a6aa3419a7f825d780d7dfe7fbf78f4a65039")
SWIN_SMALL = _cfg("timm/swin_small_patch4_window7_224.ms_in1k")
SWIN_SMALL_22K = _cfg("timm/swin_small_patch4_window7_224.ms_in22k_ft_in1k@221ee757828e4772df860bd42ef476de78dd5fc6")


def _saved_windows(
    model_class: type[SwinTransformer], model_args: dict[str, Any], saved_args: dict[str, Any]
) -> dict[str, tuple[int, int]]:
    """The window of each attention in a model folder. A position table alone does not tell height from width."""
    geometry: dict[str, Any] = {"img_size": 224, "patch_size": 4, "window_size": 7, "always_partition": False}
    geometry = {name: saved_args.get(name, default) for name, default in geometry.items()}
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
    if cfg.source and cfg.num_classes not in (classes := head_classes(weights), -1):
        raise WeightsError(f"The config states {cfg.num_classes} classes, but the weights beside it have {classes}.")
    return weights


def _build_pretrained(model_class: type[SwinTransformer], variant: str, **kwargs: Any) -> Any:
    """With our loading in place of timm's own, which stops being strict for a new head."""
    overlay = kwargs.pop("pretrained_cfg_overlay", None) or {}
    cfg = resolve_pretrained_cfg(variant, kwargs.get("pretrained_cfg"), overlay)
    weights = _read(model_class, cfg, kwargs)
    # The weights know their own classes. Callers state others to ask for a new head, as train.py does with -1.
    overlay = {"num_classes": head_classes(weights), **overlay}
    saved_args = kwargs.get("pretrained_model_args")
    options = {"strict": kwargs.get("pretrained_strict", True)}
    if kwargs.get("features_only") and not kwargs["feature_cfg"].get("norm"):
        options["feature_stages"] = _stages_for(kwargs["feature_cfg"]["out_indices"], len(kwargs["depths"]))

    def load(**model_args: Any) -> SwinTransformer:
        model, defaults = model_class(**model_args), defaults_of(str(cfg.architecture))
        windows = _saved_windows(model_class, model_args, defaults | saved_args) if saved_args else {}
        keep_head = overlay["num_classes"] == model.num_classes
        load_weights(model, variant.replace("_conv_", "_"), weights, cfg, windows, keep_head=keep_head, **options)
        return model

    return build_model_with_cfg(load, variant, False, pretrained_cfg_overlay=overlay, **kwargs)


def build(model_class: type[SwinTransformer], variant: str, pretrained: bool, **kwargs: Any) -> Any:
    """timm's `build_model_with_cfg` for one of our names."""
    out_indices = kwargs.pop("out_indices", tuple(range(len(kwargs["depths"]))))
    kwargs["feature_cfg"] = {"flatten_sequential": True, "out_indices": out_indices, **kwargs.pop("feature_cfg", {})}
    create: Any = _build_pretrained if pretrained else partial(build_model_with_cfg, pretrained=False)
    model = create(model_class, variant, **kwargs)
    # A config cannot hold a layer. So one that the name does not imply changes the name to one that opens as no model.
    implied = defaults_of(model.pretrained_cfg["architecture"])
    for part in PARTS:
        if part.argument in kwargs and kwargs[part.argument] is not implied.get(part.argument, part.layer):
            model.pretrained_cfg["architecture"] += f"+{part.argument}"
    return model
