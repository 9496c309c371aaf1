"""Turning Swin's weights into ours, so that each new part starts by changing as little as it can."""

import zlib
from collections.abc import Collection

import torch
from torch import Tensor

from .layouts import HEAD, TABLE, Weights
from .parts import START, part_of, split_key

TRANSFER_TAG = "swin_in22k_transfer"


def _starting_value(key: str, shape: torch.Size) -> Tensor:
    # Seeding by name gives the same values on every load, and leaves the global generator alone.
    generator = torch.Generator().manual_seed(zlib.crc32(key.encode()))
    _, name = split_key(key)
    mean, std = START[name]
    value = mean + std * torch.randn(shape, generator=generator, device="cpu", dtype=torch.float32)
    if name == "hlsa.qkv.weight":  # with the rows of V near zero, HLSA adds nothing
        value.chunk(3)[2].mul_(5e-8)
    elif name == "cbam.fc1.weight":  # the hidden units come in equal pairs
        pairs = shape[0] // 2
        value[pairs : 2 * pairs] = value[:pairs]
    elif name == "cbam.fc2.weight":  # and each pair cancels, which leaves the gate on channels at 1/2
        pairs = shape[1] // 2
        value[:, pairs : 2 * pairs] = -value[:, :pairs]
    return value


def convert_swin(swin: Weights, model_state: Weights, custom_keys: Collection[str] = ()) -> Weights:
    """Swin's weights, in timm's layout, with what `model_state` adds and without what it drops.

    The `custom_keys`, and any other that our layers do not define, keep the values that they have in `model_state`.
    """
    weights = dict(swin)
    for key, value in model_state.items():
        block, name = split_key(key)
        if name in START and key not in custom_keys:
            weights[key] = _starting_value(key, value.shape)
            qkv = f"{block}attn.qkv.weight"
            if name == "cbam.conv.weight" and qkv in swin:  # both of CBAM's gates start at 1/2
                weights[qkv] = 4 * swin[qkv]
        elif part_of(key):
            weights[key] = value
        elif name == "attn.qkv.weight" and f"{block}attn.{TABLE}" not in model_state:
            weights.pop(f"{block}attn.{TABLE}", None)
    return weights


def for_transfer(converted: Weights, num_stages: int) -> Weights:
    """Without Swin's head, and with the last skip at 1, which brings the features of the stage before to a new head."""
    weights = {key: value for key, value in converted.items() if key not in HEAD}
    last_skip = f"layers.{num_stages - 1}.skip"
    if last_skip in weights:
        weights[last_skip] = torch.ones_like(weights[last_skip])
    return weights
