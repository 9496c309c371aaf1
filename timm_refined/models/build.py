"""From a registered name to a model, through timm's builder."""

from functools import partial
from typing import Any

from timm.models import build_model_with_cfg, resolve_pretrained_cfg
from timm.models.swin_transformer import SwinTransformer, WindowAttention

from ..weights.load import head_classes, load_weights
from ..weights.read import WeightsError, read_weights

# The preprocessing is that of timm's Swin, whose remaining values are PretrainedCfg's defaults.
_CFG = {
    "crop_pct": 0.9,
    "pool_size": (7, 7),
    "fixed_input_size": False,
    "first_conv": "patch_embed.proj",
    "classifier": "head.fc",
}
SWIN_TINY = _CFG | {
    "hf_hub_id": "microsoft/swin-tiny-patch4-window7-224@d00d478bfaf1f417d34a1186673ad4b4be264c51",
    "license": "apache-2.0",
}
SWIN_SMALL = _CFG | {"hf_hub_id": "timm/swin_small_patch4_window7_224.ms_in1k", "license": "mit"}


def _saved_windows(
    model_class: type[SwinTransformer], model_args: dict[str, Any], saved_args: dict[str, Any]
) -> dict[str, tuple[int, int]]:
    """The window of each attention in a model folder. A position table alone does not tell height from width."""
    geometry: dict[str, Any] = {"img_size": 224, "patch_size": 4, "window_size": 7, "always_partition": False}
    geometry = {name: saved_args.get(name, default) for name, default in geometry.items()}
    saved = model_class(**{**model_args, **geometry, "device": "meta", "weight_init": "skip"})
    return {name: m.window_size for name, m in saved.named_modules() if isinstance(m, WindowAttention)}


def build(model_class: type[SwinTransformer], variant: str, pretrained: bool, **kwargs: Any) -> Any:
    """timm's `build_model_with_cfg`, with our loading in place of its own, which stops being strict for a new head."""
    out_indices = kwargs.pop("out_indices", tuple(range(len(kwargs["depths"]))))
    feature_cfg = {"flatten_sequential": True, "out_indices": out_indices, **kwargs.pop("feature_cfg", {})}
    create = partial(build_model_with_cfg, variant=variant, pretrained=False, feature_cfg=feature_cfg)
    if not pretrained:
        return create(model_class, **kwargs)

    overlay = kwargs.pop("pretrained_cfg_overlay", None) or {}
    cfg = resolve_pretrained_cfg(variant, kwargs.get("pretrained_cfg"), overlay)
    weights = read_weights(cfg, kwargs.get("cache_dir"))
    classes = head_classes(weights)
    if cfg.source and cfg.num_classes not in (classes, -1):
        raise WeightsError(f"The config states {cfg.num_classes} classes, but the weights beside it have {classes}.")
    # The weights know their own classes. Callers state others to ask for a new head, as train.py does with -1.
    overlay = {"num_classes": classes, **overlay}
    saved_args = kwargs.get("pretrained_model_args")

    def load(**model_args: Any) -> SwinTransformer:
        model = model_class(**model_args)
        windows = _saved_windows(model_class, model_args, saved_args) if saved_args else {}
        load_weights(model, weights, cfg, windows, keep_head=overlay["num_classes"] == model.num_classes)
        return model

    return create(load, pretrained_cfg_overlay=overlay, **kwargs)
