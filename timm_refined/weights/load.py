"""Putting weights into a model: our own as they are, a Swin's converted, anything else not at all."""

import warnings
from typing import Any

from timm.models import PretrainedCfg
from torch import nn

from .adapter import shipped_adapter
from .calibrate import calibrate_without_images
from .check import check_fit
from .convert import TRANSFER_TAG, convert_swin, for_transfer
from .layouts import HEAD, Weights, depths_of
from .parts import custom_keys, custom_layers, has_clusters, is_swin, parts_in
from .read import describe_source
from .resize import resize_weights


class UnadaptedWeightsWarning(UserWarning):
    """A Swin was converted without an adapter or into the user's layers, so the model may not follow it closely."""


def _state_to_fill(model: nn.Module, checkpoint: Weights, feature_stages: int | None) -> Weights:
    """A `features_only` model saves no last norm, head or unused stages, and needs none."""
    model_state = model.state_dict()
    if feature_stages is None or any(key.startswith("norm.") for key in checkpoint):
        return model_state
    stages = range(max(feature_stages, len(depths_of(checkpoint))))
    kept = ("patch_embed.", *(f"layers.{stage}." for stage in stages))
    return {key: value for key, value in model_state.items() if key.startswith(kept)}


def _warn_of_custom_layers(model: nn.Module, cfg: PretrainedCfg) -> None:
    names = {f"{type(layer).__name__} ({argument})" for argument, layer in custom_layers(model).values()}
    warnings.warn(
        f"The weights in {describe_source(cfg)} were not made for {', '.join(sorted(names))}. Parameters that our "
        "layers do not define keep their own values, so the outputs may no longer be the source's. "
        "Fine-tune the model.",
        UnadaptedWeightsWarning,
        stacklevel=2,
    )


def _needs_conversion(checkpoint: Weights, model_state: Weights, cfg: PretrainedCfg) -> bool:
    is_its_own_folder = cfg.source and is_swin(model_state)  # of a variant that has only Swin's parameters
    return is_swin(checkpoint) and not is_its_own_folder


def is_for_transfer(checkpoint: Weights, cfg: PretrainedCfg) -> bool:
    """The tag acts on any Swin that is converted under it. Our own weights, and a folder's, load as they were saved."""
    return cfg.tag == TRANSFER_TAG and is_swin(checkpoint) and not cfg.source


def _adapter_for(model: nn.Module, swin: Weights, model_state: Weights, cfg: PretrainedCfg) -> Weights | None:
    """What applies to this model of the adapter that was made for this Swin. It warns where a fit is missing."""
    parts = parts_in(model_state)
    replaced = {argument for argument, _ in custom_layers(model).values()}
    if replaced:
        _warn_of_custom_layers(model, cfg)
    if has_clusters(model_state):
        adapter = shipped_adapter("refined", swin)
        if not adapter and not replaced:
            warnings.warn(
                f"The Swin in {describe_source(cfg)} was converted to {cfg.architecture} without an adapter, so its "
                "predictions have changed. Fine-tune it, or run `timm-refined adapt` on some of your images to bring "
                "them back.",
                UnadaptedWeightsWarning,
                stacklevel=2,
            )
        has_our_cbam = "cbam" in parts and "cbam_layer" not in replaced  # with which the adapter was distilled
        return adapter if has_our_cbam else None
    if "ehsa" in parts and (adapter := shipped_adapter("winter_vit", swin)):
        inherited = model_state.keys() - custom_keys(model)
        return {key: value for key, value in adapter.items() if key in inherited}
    return None


def _from_ours(model: nn.Module, checkpoint: Weights, model_state: Weights, cfg: PretrainedCfg) -> Weights:
    """Unchanged, unless they are the base's weights and the user's layers add parameters to it."""
    added = custom_keys(model) & model_state.keys()
    if not added or not added.isdisjoint(checkpoint) or cfg.source:
        return checkpoint
    _warn_of_custom_layers(model, cfg)
    return checkpoint | {key: model_state[key] for key in added}


def _with_new_head(weights: Weights, model_state: Weights) -> Weights:
    trunk = {key: value for key, value in weights.items() if key not in HEAD}
    return trunk | {key: model_state[key] for key in HEAD if key in model_state}


def load_weights(
    model: Any,
    checkpoint: Weights,
    cfg: PretrainedCfg,
    saved_windows: dict[str, tuple[int, int]],
    *,
    keep_head: bool,
    feature_stages: int | None = None,
    strict: bool = True,
) -> None:
    """Fill every parameter of `model`, apart from a head that is not kept, or raise `WeightsError`.

    `feature_stages` is the number of stages that will remain, if the model is to become a `features_only` one.
    """
    model_state = _state_to_fill(model, checkpoint, feature_stages)
    is_converted = _needs_conversion(checkpoint, model_state, cfg)
    adapter = None
    if is_converted:
        adapter = _adapter_for(model, checkpoint, model_state, cfg)
        weights = convert_swin(checkpoint, model_state, custom_keys(model)) | (adapter or {})
    else:
        weights = _from_ours(model, checkpoint, model_state, cfg)
    if is_for_transfer(checkpoint, cfg):
        weights, keep_head = for_transfer(weights, len(model.feature_info)), False
    weights = resize_weights(weights, model, saved_windows, saved_channels=cfg.input_size[0])
    if not keep_head:
        weights = _with_new_head(weights, model_state)
    check_fit(weights, model_state, checkpoint, describe_source(cfg), strict)
    model.load_state_dict(weights, strict=False)
    if is_converted and adapter is None and "ehsa" in parts_in(model_state):
        calibrate_without_images(model)
