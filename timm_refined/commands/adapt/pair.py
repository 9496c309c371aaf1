"""The Swin that `adapt` starts from, and the model that is converted from it."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from timm.models import is_model_in_modules
from timm.models.swin_transformer import SwinTransformer

from ...models.variants import is_ours, variant_of
from ...tools.load import Options, build_model, loading, override, read_spec
from ...tools.load.foreign import SWIN, read_swin
from ...tools.load.read import read_module
from ...tools.load.source import find_source
from ...tools.load.spec import Format, ModelSpec
from ...tools.save.folder import check_named
from ...weights.check import check_fit
from ...weights.convert import TRANSFER_TAG, convert_swin, for_transfer
from ...weights.layouts import dimensions_of
from ...weights.parts import custom_keys, is_swin
from ...weights.read import WeightsError, describe_source, read_weights
from ...weights.resize import resize_weights, windows_of

_RESIZING = ("img_size", "window_size", "patch_size", "in_chans", "always_partition")
_NOT_IN_WEIGHTS = ("img_size", "window_size", "always_partition", "global_pool")


def _swin_of_tag(name: str, options: Options) -> ModelSpec:
    """The Swin that `pretrained=True` converts for one of our names."""
    ours = read_spec(name, Options())
    cfg = ours.weights_cfg
    preprocessing = ours.preprocessing | ({"input_size": cfg.input_size} if cfg.tag else {})
    swin = read_swin(read_weights(cfg), describe_source(cfg), preprocessing, options)
    return replace(swin, format=Format.NAME, origin=swin.origin | {"tag": cfg.tag}, license=cfg.license)


def _read_source(source: str | Path, options: Options) -> ModelSpec:
    found = find_source(source)
    if found.kind == "name":
        if re.fullmatch(r"[^/@]+/[^/@]+(@.+)?", found.location):
            source = f"hf-hub:{source}"
        elif is_ours(found.location):
            return _swin_of_tag(found.location, options)
        elif not is_model_in_modules(found.location, ["swin_transformer"]):
            raise WeightsError(f"{source} is no file or folder, and not one of timm's Swins (V1).")
    return read_spec(source, options)


def load_source(model: str, source: str | Path | None, model_kwargs: dict[str, Any], options: Options) -> Any:
    """The source as it is, as timm's Swin."""
    with loading(source or model):
        spec = _read_source(source, options) if source else _swin_of_tag(model, options)
        if spec.format is Format.BARE_WEIGHTS:  # these arguments say what the file does not
            stated = {key: value for key, value in model_kwargs.items() if key in _NOT_IN_WEIGHTS}
            options = replace(options, model_kwargs=stated)
        swin = build_model(override(spec, options))
    if not isinstance(swin, SwinTransformer) or not is_swin(swin.state_dict()):
        raise WeightsError(f"{source} is not a Swin, so there is nothing to convert.")
    return swin


def _arguments_of(swin: Any) -> dict[str, Any]:
    first_blocks = [stage.blocks[0] for stage in swin.layers]
    windows = tuple(block.window_size for block in first_blocks)
    # timm cuts a window to its stage's map. Where that explains all the others, the first stage's was asked for.
    cut = tuple(tuple(map(min, windows[0], block.input_resolution)) for block in first_blocks)
    return dimensions_of(swin.state_dict()) | {
        "img_size": swin.patch_embed.img_size,
        "window_size": windows[0] if windows == cut else windows,
        "always_partition": first_blocks[0].always_partition,
        "global_pool": swin.global_pool,
    }


def convert(name: str, swin: Any, model_kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The converted model, without any shipped adapter, and its teacher: the Swin, resized as far as the model is."""
    variant_arguments = {key: value for key, value in variant_of(name).arguments.items() if key != "num_classes"}
    asked = variant_arguments | model_kwargs
    swin_arguments = _arguments_of(swin)
    is_transfer = getattr(timm.get_pretrained_cfg(name), "tag", None) == TRANSFER_TAG
    if is_transfer:
        asked["num_classes"] = 0
    try:
        model: Any = timm.create_model(name, **swin_arguments | asked)
    except (TypeError, AssertionError, IndexError) as error:
        raise ValueError(f"cannot build {name} with {asked}: {error}") from error
    check_named(model)

    resizing = {key: value for key, value in asked.items() if key in _RESIZING}
    teacher = timm.create_model(SWIN, strict_img_size=False, **swin_arguments | resizing)
    teacher.load_state_dict(resize_weights(swin.state_dict(), teacher, windows_of(swin), swin.in_chans))
    weights = convert_swin(teacher.state_dict(), model.state_dict(), custom_keys(model))
    if is_transfer:
        weights = for_transfer(weights, len(model.layers))
    check_fit(weights, model.state_dict(), swin.state_dict(), "the source")
    model.load_state_dict(weights)

    model.pretrained_cfg = swin.pretrained_cfg | {"architecture": model.pretrained_cfg["architecture"]}
    spec = replace(read_module(model), license=swin.pretrained_cfg.get("license"))
    size = model.patch_embed.img_size if "img_size" in asked else None
    return build_model(override(spec, Options(size=size))), teacher.eval()
