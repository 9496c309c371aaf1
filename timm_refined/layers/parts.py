"""All parts, and finding them in a model or among its weights."""

import re

from torch import nn

from . import cbam, clustering, ehsa, hlsa, local_conv, stage_skip
from .part import Part

PARTS = (clustering.PART, cbam.PART, ehsa.PART, hlsa.PART, stage_skip.PART, local_conv.PART)


def split(key: str) -> tuple[str, str]:
    """The prefix of the block or stage that holds a parameter or a module, and its name in there."""
    match = re.search(r"layers[._]\d+\.(blocks\.\d+\.)?", key)
    return (key[: match.end()], key[match.end() :]) if match else (key, "")


def part_of(key: str) -> str | None:
    """The name of the part that adds this parameter, or None for one that Swin has too."""
    local = split(key)[1]
    return next((p.name for p in PARTS if local in p.start or (p.argument and local.startswith(f"{p.path}."))), None)


def layers_of(model: nn.Module, prefix: str = "") -> dict[str, tuple[Part, nn.Module]]:
    """By path, each part that is switched on and its layer, which may be the user's."""
    return {
        path: (part, layer)
        for path, layer in model.named_modules(prefix=prefix)
        for part in PARTS
        if split(path)[1] == part.path
        and (type(layer) is not nn.Identity if part.argument else isinstance(layer, part.layer))
    }


def own_keys(model: nn.Module) -> set[str]:
    """The keys of the user's layers, apart from those that they inherit from ours."""
    return {
        key
        for path, (part, layer) in layers_of(model).items()
        if part.argument and type(layer) is not part.layer
        for key in layer.state_dict(prefix=f"{path}.")
        if not (isinstance(layer, part.layer) and split(key)[1] in part.start)
    }
