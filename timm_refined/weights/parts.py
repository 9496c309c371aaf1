"""The parts that Swin lacks: which parameters are theirs, their starting values, and which a user has replaced."""

import re

from torch import nn

from ..layers import CBAM, EHSA, HLSA, BalancedClustering, Shortcut
from .layouts import TABLE, Weights

# The mean and the deviation of each new parameter in a model that is converted from Swin. `convert` then makes the
# random ones of CBAM and HLSA cancel. They cannot simply start at zero or near it: DoRA divides by the norm of each
# row of a linear layer, and LAMB and LARS scale a step by the norm of the whole tensor.
ZERO, ONE, RANDOM = (0.0, 0.0), (1.0, 0.0), (0.0, 0.02)
START = {
    "cbam.fc1.weight": RANDOM,
    "cbam.fc2.weight": RANDOM,
    "cbam.conv.weight": ZERO,
    "attn.gate_weight": ZERO,
    "attn.gate_bias": ZERO,
    "attn.norm_weight": ONE,
    "hlsa.norm.weight": ONE,
    "hlsa.norm.bias": ZERO,
    "hlsa.score.weight": RANDOM,
    "hlsa.score.bias": ZERO,
    "hlsa.qkv.weight": RANDOM,
    "hlsa.qkv.bias": ZERO,
    "hlsa.proj.weight": RANDOM,
    "hlsa.proj.bias": ZERO,
    "skip": ZERO,
    "local.norm.weight": ONE,
    "local.norm.bias": ZERO,
    "local.conv.weight": ZERO,
    "local.conv.bias": ZERO,
}
# For each argument that replaces a layer: the layer's path in its block or stage, and our class for it.
LAYER_ARGUMENTS: dict[str, tuple[str, type[nn.Module]]] = {
    "cluster_layer": ("attn.cluster", BalancedClustering),
    "cbam_layer": ("cbam", CBAM),
    "ehsa_layer": ("attn", EHSA),
    "hlsa_layer": ("hlsa", HLSA),
    "shortcut_layer": ("shortcut", Shortcut),
}
_SWINS_ATTENTION = ("attn.qkv.", "attn.proj.", f"attn.{TABLE}")
_PART_BY_PREFIX = {
    "attn.cluster.": "cluster",
    "attn.": "ehsa",
    "cbam.": "cbam",
    "hlsa.": "hlsa",
    "skip": "stage_skip",
    "shortcut.": "stage_skip",
    "local.": "local_conv",
}


def split_key(key: str) -> tuple[str, str]:
    """The prefix of the block or stage that holds a parameter, and its name in there."""
    match = re.search(r"layers[._]\d+\.(blocks\.\d+\.)?", key)
    return (key[: match.end()], key[match.end() :]) if match else (key, "")


def part_of(key: str) -> str | None:
    """The part that adds this parameter, or None for one that Swin has too."""
    _, name = split_key(key)
    if name.startswith(_SWINS_ATTENTION):
        return None
    return next((part for prefix, part in _PART_BY_PREFIX.items() if name.startswith(prefix)), None)


def parts_in(weights: Weights) -> set[str]:
    return {part for part in map(part_of, weights) if part}


def has_clusters(weights: Weights) -> bool:
    """Whether some attention lacks a position table, as only the Refined Transformer's cluster attention does."""
    blocks = [block for block, name in map(split_key, weights) if name == "attn.qkv.weight"]
    return any(f"{block}attn.{TABLE}" not in weights for block in blocks)


def is_swin(weights: Weights) -> bool:
    return not has_clusters(weights) and not parts_in(weights)


def custom_layers(model: nn.Module) -> dict[str, tuple[str, nn.Module]]:
    """By path, each layer that is the user's, with the argument that put it there."""
    modules = dict(model.named_modules())
    found = {}
    for path, layer in modules.items():
        block, name = split_key(path)
        if name == "attn" and not getattr(modules[block.removesuffix(".")], "ehsa", False):
            continue  # Swin's attention, or that within clusters
        for argument, (place, default) in LAYER_ARGUMENTS.items():
            if name == place and type(layer) not in (default, nn.Identity):
                found[path] = (argument, layer)
    return found


def custom_keys(model: nn.Module) -> set[str]:
    """The keys of the user's layers, apart from those that they inherit from ours or from Swin's."""
    keys = set()
    for path, (argument, layer) in custom_layers(model).items():
        _, default = LAYER_ARGUMENTS[argument]
        for key in layer.state_dict(prefix=f"{path}."):
            inherited = isinstance(layer, default) and split_key(key)[1] in START
            if part_of(key) and not inherited:
                keys.add(key)
    return keys
