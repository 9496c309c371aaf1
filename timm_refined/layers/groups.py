"""Moving the tokens of a map into equal groups and back. Windows and clusters are both such groups.

A grouping is an `order` of shape (B or 1, groups, slots) that holds the raster index of the token in each slot.
Every token has exactly one slot. Slots that are left over are padding, and hold H * W.
"""

import torch
from torch import Tensor

from .export_guard import is_exporting


def _take_rows(x: Tensor, index: Tensor) -> Tensor:
    """Pick from each image of x (B, T, C) the rows in index (B or 1, K), giving (B * K, C)."""
    batch, rows, channels = x.shape
    # Selecting along the first axis copies whole rows, in parallel. `gather` would go element by element.
    index = index + torch.arange(batch, device=x.device).unsqueeze(1) * rows
    return x.reshape(-1, channels).index_select(0, index.flatten())


@torch.fx.wrap
def real_slots(x: Tensor, order: Tensor | None) -> Tensor | None:
    """Which slots hold a token of the map x: (B * groups, slots), or None if all do."""
    tokens = x.shape[1] * x.shape[2]
    if order is None or order.shape[1] * order.shape[2] == tokens:
        return None
    return (order < tokens).expand(x.shape[0], -1, -1).flatten(0, 1)


@torch.fx.wrap
def hide(scores: Tensor, real: Tensor | None, dim: int) -> Tensor:
    """Leave the padding out of a softmax or a sort. `scores` has the groups first, and the slots at `dim`."""
    if real is None:
        return scores
    lowest = float("-inf")
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only on this bare condition)
        if is_exporting():  # Swin's own mask value: a quantiser cannot scale infinity
            lowest = -100.0
    shape = [1] * scores.dim()
    shape[0] = -1
    shape[dim] = real.shape[1]
    return scores.masked_fill(~real.reshape(shape), lowest)


@torch.fx.wrap
def to_groups(x: Tensor, order: Tensor) -> Tensor:
    """(B, H, W, C) to (B * groups, slots, C), with zeros in the padding."""
    tokens = x.flatten(1, 2)
    if order.shape[1] * order.shape[2] != tokens.shape[1]:
        tokens = torch.nn.functional.pad(tokens, (0, 0, 0, 1))
    return _take_rows(tokens, order.flatten(1)).view(-1, order.shape[2], x.shape[3])


@torch.fx.wrap
def from_groups(groups: Tensor, order: Tensor, height: int, width: int) -> Tensor:
    """(B * groups, slots, C) to (B, H, W, C): every token back in its place, the padding dropped."""
    order = order.flatten(1)
    slots = torch.arange(order.shape[1], device=order.device).expand_as(order)
    # Every token has a slot, so the scatter overwrites all that is kept.
    slot_of_token = order.scatter(1, order, slots)[:, : height * width]
    channels = groups.shape[2]
    by_image = groups.reshape(-1, order.shape[1], channels)
    return _take_rows(by_image, slot_of_token).view(-1, height, width, channels)


def group_map(order: Tensor, height: int, width: int) -> Tensor:
    """The group of each token: (B or 1, H, W)."""
    group = torch.arange(order.shape[1], device=order.device)[:, None].expand_as(order)
    return from_groups(group.reshape(-1, order.shape[2], 1), order, height, width)[..., 0]
