"""The Swin that `adapt` starts from, and the model that is converted from it."""

import re
from pathlib import Path
from typing import Any

import timm
from timm.layers import to_2tuple
from timm.models import is_model_in_modules
from timm.models.swin_transformer import SwinTransformer

from ...models.variants import is_ours, variant_of
from ...weights.check import check_fit
from ...weights.convert import convert_swin
from ...weights.layouts import dimensions_of
from ...weights.parts import custom_keys, is_swin
from ...weights.read import WeightsError, describe_source, read_weights
from ...weights.resize import resize_weights, windows_of
from ..config import PREPROCESSING
from ..load import Options, load_model
from ..load.complete import complete_config
from ..load.foreign import SWIN, load_swin
from ..load.labels import imagenet_labels
from ..load.model import stated_in_config
from ..load.source import find_source
from ..save.folder import check_named

_RESIZING = ("img_size", "window_size", "patch_size", "in_chans", "always_partition")
_NOT_IN_WEIGHTS = ("img_size", "window_size", "always_partition", "global_pool")


def _swin_of_tag(name: str, options: Options) -> Any:
    """The Swin that `pretrained=True` converts for one of our names."""
    cfg: Any = timm.get_pretrained_cfg(name)
    stated = {key: getattr(cfg, key) for key in (*PREPROCESSING, "license")}
    size = variant_of(name).arguments.get("img_size")
    if cfg.tag:
        stated |= imagenet_labels()
    elif size:  # a variant with weights of its own
        stated["input_size"] = (cfg.input_size[0], *to_2tuple(size))
    swin, stated = load_swin(read_weights(cfg), describe_source(cfg), stated, {}, options)
    complete_config(swin, stated, options)
    return swin.eval()


def load_source(model: str, source: str | Path | None, model_kwargs: dict[str, Any], options: Options) -> Any:
    """The source as it is, as timm's Swin."""
    if source is None:
        return _swin_of_tag(model, options)
    found = find_source(source)
    if found.kind == "name":
        if re.fullmatch(r"[^/@]+/[^/@]+(@.+)?", found.location):
            source = f"hf-hub:{source}"
        elif is_ours(found.location):
            return _swin_of_tag(found.location, options)
        elif not is_model_in_modules(found.location, ["swin_transformer"]):
            raise WeightsError(f"{source} is no file or folder, and not one of timm's Swins (V1).")
    # For bare weights, these arguments say what the file does not.
    stated = {key: value for key, value in model_kwargs.items() if key in _NOT_IN_WEIGHTS}
    swin = load_model(source, options, if_bare=stated)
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
    try:
        model: Any = timm.create_model(name, **swin_arguments | asked)
    except (TypeError, AssertionError, IndexError) as error:
        raise ValueError(f"cannot build {name} with {asked}: {error}") from error
    check_named(model)

    resizing = {key: value for key, value in asked.items() if key in _RESIZING}
    teacher = timm.create_model(SWIN, strict_img_size=False, **swin_arguments | resizing)
    teacher.load_state_dict(resize_weights(swin.state_dict(), teacher, windows_of(swin), swin.in_chans))
    weights = convert_swin(teacher.state_dict(), model.state_dict(), custom_keys(model))
    check_fit(weights, model.state_dict(), swin.state_dict(), "the source")
    model.load_state_dict(weights)

    model.pretrained_cfg = swin.pretrained_cfg | {"architecture": model.pretrained_cfg["architecture"]}
    size = model.patch_embed.img_size if "img_size" in asked else None
    complete_config(model, stated_in_config(model), Options(size=size))
    return model.eval(), teacher.eval()
