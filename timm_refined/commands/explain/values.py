"""What the blocks did in one forward pass, read by hooks that exist only for that pass."""

import copy
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import torch
from timm.models.swin_transformer import PatchMerging, SwinTransformerBlock
from torch import Tensor, nn

from ...layers import CBAM, EHSA, HLSA
from ...layers.groups import from_groups, group_map
from ...layers.windows import window_order
from ...models.block import WindowBlock
from ...models.refined import RefinedBlock

# The modules of a block whose outputs are kept.
_TAPS = (
    "attn.cluster",
    "attn.gate",
    "attn.temperature",
    "cbam.channel_gate",
    "cbam.spatial_gate",
    "hlsa.pool",
)


@dataclass(frozen=True)
class Explanation:
    """The model's output, and by block name (such as "layers.2.blocks.1") the values that it has of these:

    attention     (B, heads, H, W)      the softmax weights of the token at `point`, if a point was given
    clusters      (B, H, W)             the cluster of each token
    channel_gate  (B, C)                CBAM's gate on channels
    spatial_gate  (B, H, W)             CBAM's gate on positions
    windows       (H, W)                the window of each token, which indexes the next two
    gate          (B, windows, heads)   EHSA's gate
    temperature   (B, windows, heads)   the factor that EHSA put on the scores
    pooling       (B, H, W, summaries)  each token's weight in the HLSA summaries of its window

    `unread` names the parts whose layers are the user's and do not give their values.
    """

    output: Any
    blocks: dict[str, dict[str, Tensor]]
    point: tuple[int, int] | None = None
    unread: tuple[str, ...] = ()


def _attention(block: Any, seen: dict[str, Any], token: tuple[int, int]) -> Tensor:
    """One token's row of the weights within its window or cluster, laid out on the map. Padding is left out."""
    batch, height, width, _ = seen["input"].shape
    order = seen.get("attn.cluster")
    if order is None:
        order = window_order(seen["input"], block.window_size, block.shift_size)
    order = order.expand(batch, -1, -1)
    image, group, slot = (order == token[0] * width + token[1]).nonzero().T
    row = seen["attn.softmax"].unflatten(0, (batch, -1))[image, group, :, slot]  # (B, heads, slots)
    members = order[image, group, None].expand_as(row)
    laid_out = row.new_zeros(*row.shape[:2], height * width + 1).scatter(2, members, row)  # the last place is padding
    return laid_out[..., :-1].unflatten(2, (height, width))


def _values(block: Any, seen: dict[str, Any], unread: set[str]) -> dict[str, Tensor]:
    """The values of one block, laid out by image and position. Parts that give none are added to `unread`.

    Of a user's layer, only the output of a clustering and what it inherits from ours mean what they do in ours.
    """
    x = seen["input"]
    batch, height, width, _ = x.shape
    values = {}
    if "attn.cluster" in seen:
        values["clusters"] = group_map(seen["attn.cluster"].expand(batch, -1, -1), height, width)

    cbam = getattr(block, "cbam", nn.Identity())
    if isinstance(cbam, CBAM) and "cbam.channel_gate" in seen and "cbam.spatial_gate" in seen:
        values["channel_gate"] = seen["cbam.channel_gate"]
        values["spatial_gate"] = seen["cbam.spatial_gate"][:, 0]
    elif not isinstance(cbam, nn.Identity):
        unread.add("CBAM")

    if isinstance(block.attn, EHSA) and "attn.gate" in seen and "attn.temperature" in seen:
        values["windows"] = group_map(window_order(x, block.window_size, block.shift_size), height, width)[0]
        values["gate"] = seen["attn.gate"].unflatten(0, (batch, -1))
        values["temperature"] = seen["attn.temperature"].unflatten(0, (batch, -1))
    elif getattr(block, "ehsa", False):
        unread.add("EHSA")

    if hasattr(block, "hlsa"):
        order = window_order(x, block.window_size, (0, 0))
        _, windows, slots = order.shape
        weights = seen.get("hlsa.pool") if isinstance(block.hlsa, HLSA) else None  # (B * windows * summaries, slots)
        if weights is not None and weights.shape[-1] == slots and len(weights) % (batch * windows) == 0:
            by_token = weights.unflatten(0, (batch * windows, -1)).transpose(1, 2)
            values["pooling"] = from_groups(by_token, order, height, width)
        else:
            unread.add("HLSA")
    return values


def _tokens_at(point: tuple[int, int], model: Any, images: Tensor) -> dict[str, tuple[int, int]]:
    """The row and column of the token that covers a pixel, in each block."""
    height, width = images.shape[-2:]
    if len(point) != 2 or not all(isinstance(value, Integral) for value in point):
        raise ValueError(f"a point is (x, y) in whole pixels, not {point}")
    if not (0 <= point[0] < width and 0 <= point[1] < height):
        raise ValueError(f"the point {point} lies outside the {width}x{height} crop that the model sees")
    column, row = point
    tokens = {}
    for name, module in model.named_modules():
        if name.endswith("patch_embed") or (name.endswith("downsample") and isinstance(module, PatchMerging)):
            rows, columns = getattr(module, "patch_size", (2, 2))
            row, column = row // rows, column // columns
        tokens[name] = (row, column)
    return tokens


def _keep_input(seen: dict[str, Any], _block: nn.Module, args: tuple[Any, ...]) -> None:
    seen["input"] = args[0]


def _keep_call(seen: dict[str, Any], _attn: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    seen["call"] = (args, kwargs)


def _keep_output(seen: dict[str, Any], tap: str, _module: nn.Module, _args: Any, output: Tensor) -> None:
    seen[tap] = output


def _watch(block: Any, seen: dict[str, Any], with_attention: bool, hooks: ExitStack) -> None:
    hooks.enter_context(block.register_forward_pre_hook(partial(_keep_input, seen)))
    if with_attention:
        hooks.enter_context(block.attn.register_forward_pre_hook(partial(_keep_call, seen), with_kwargs=True))
    for tap, module in block.named_modules():
        if tap in _TAPS or (with_attention and tap == "attn.softmax"):
            hooks.enter_context(module.register_forward_hook(partial(_keep_output, seen, tap)))


def _repeat_unfused(block: Any, seen: dict[str, Any]) -> None:
    """The fused kernel hides its weights, so call the attention again with its equation written out."""
    args, kwargs = seen["call"]
    written_out = copy.copy(block.attn)
    written_out.fused_attn = False
    written_out.forward(*args, **kwargs)


@torch.no_grad()
def explain(model: nn.Module, images: Tensor, point: tuple[int, int] | None = None) -> Explanation:
    """Run one of our models on images (B, C, H, W) of any size, and return what its new parts did.

    With `point`, a pixel (x, y), every block also gives its `attention`. That works for timm's Swin too.
    """
    kinds = SwinTransformerBlock if point is not None else WindowBlock | RefinedBlock
    blocks: dict[str, Any] = {name: m for name, m in model.named_modules() if isinstance(m, kinds)}
    if not blocks:
        raise ValueError(f"only the Refined Transformer and WINter-ViT can be explained, not {type(model).__name__}")
    tokens = {} if point is None else _tokens_at(point, model, images)
    seen: dict[str, dict[str, Any]] = {name: {} for name in blocks}
    with ExitStack() as hooks:
        for name, block in blocks.items():
            _watch(block, seen[name], point is not None, hooks)
        output = model(images)
        for name, block in blocks.items():
            if "call" in seen[name] and "attn.softmax" not in seen[name]:
                _repeat_unfused(block, seen[name])

    unread: set[str] = set()
    by_block = {}
    for name, block in blocks.items():
        values = _values(block, seen[name], unread) if seen[name] else {}  # a feature extractor may skip a block
        if "attn.softmax" in seen[name]:
            values["attention"] = _attention(block, seen[name], tokens[name])
        if values:
            by_block[name] = values
    return Explanation(output, by_block, point, tuple(sorted(unread)))
