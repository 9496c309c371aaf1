"""Balanced hierarchical 2-means on cosine similarity, after BOAT (arXiv 2201.13027). This part is ours.

To split a group of n unit-length tokens:

1. The two centroids start as the means of its first ceil(n/2) tokens and of the rest.
2. Score each token, and sort by falling score. The first ceil(n/2) are child 1, and the rest child 2.
3. Move the centroids to the children's means and repeat step 2, for three sorts in all.

All groups of all images are split at once. Shapes depend on the number of tokens alone, never on their values,
so the clustering runs on the meta device and exports.
"""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import register_flop_formula

from .checks import check_count
from .export_guard import is_exporting
from .groups import hide, real_slots, to_groups


def count_splits(tokens: int, cluster_size: int) -> int:
    """max(0, round(log2(tokens / cluster_size))), in integers so that every runtime agrees."""
    splits = 0
    while tokens * tokens > 2 * cluster_size * cluster_size:
        cluster_size *= 2
        splits += 1
    return splits


def _unit_length(x: Tensor) -> Tensor:
    return x / torch.linalg.vector_norm(x, dim=-1, keepdim=True).clamp_min(1e-12)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, for an `a` of few rows, in their own precision: autocast leaves alone an operation that works in place."""
    # Zeros, because on Apple's GPUs even beta=0 reads what `out` holds.
    out = torch.zeros_like(b[:, : a.shape[1]], memory_format=torch.contiguous_format)
    return out.baddbmm_(a, b, beta=0)


def _product_flops(zeros_shape: torch.Size, a_shape: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * zeros_shape.numel() * a_shape[2]


# torch's FlopCounterMode has a formula for `baddbmm`, but none for its form that works in place. No other form will do:
# `out=` fails under vmap, and a traced or scripted model ignores a block that turns autocast off.
with suppress(RuntimeError):  # it has one already
    register_flop_formula(torch.ops.aten.baddbmm_)(_product_flops)


def first_half_and_rest(groups: Tensor, real: Tensor | None) -> Tensor:
    """(groups, 2, slots): a row that is 1 for the first ceil(n/2) places, and one that is 1 for the rest."""
    place = torch.arange(groups.shape[1], device=groups.device)[None]
    in_first_half = 2 * place < groups.shape[1] if real is None else 2 * place < real.sum(1, keepdim=True)
    halves = torch.stack([in_first_half, ~in_first_half], dim=1).to(groups.dtype)
    return halves.expand(groups.shape[0], -1, -1)


def centroids(groups: Tensor, children: Tensor) -> Tensor:
    """(groups, 2, C): the direction of each child's mean. Padding is zeros, and adds nothing."""
    return _unit_length(_product(children, groups))


def score(groups: Tensor, both: Tensor) -> Tensor:
    """(groups, 1, slots): cos(token, centroid 1) - cos(token, centroid 2)."""
    one, two = both.chunk(2, dim=1)
    return _product(one - two, groups.transpose(1, 2))


def sort_by_falling(scores: Tensor, real: Tensor | None) -> Tensor:
    """The slots in their new order, with the padding last. Ties keep their order."""
    scores = hide(scores, real, 2)
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only on this bare condition)
        if is_exporting():  # ONNX has no stable sort, and ExecuTorch no sort at all
            return scores.topk(scores.shape[2])[1]
    return scores.sort(dim=-1, descending=True, stable=True)[1]


def split(groups: Tensor, real: Tensor | None) -> Tensor:
    """The slots of each group (groups, slots, C) in the order of child 1, child 2 and any padding."""
    halves = first_half_and_rest(groups, real)
    ranking = sort_by_falling(score(groups, centroids(groups, halves)), real)  # steps 1 and 2
    for _ in range(2):  # step 3
        children = halves.scatter(2, ranking.expand(-1, 2, -1), halves)  # each slot gets the half that it was sorted to
        ranking = sort_by_falling(score(groups, centroids(groups, children)), real)
    return ranking


def children_as_groups(order: Tensor, num_tokens: int) -> Tensor:
    """Cut each sorted group in two: (B, groups, slots) becomes (B, 2 * groups, ceil(slots / 2))."""
    num_children = 2 * order.shape[1]
    child_slots = (order.shape[2] + 1) // 2
    if num_children * child_slots != num_tokens:  # a child that is one token short of its slots gets one of padding
        child = torch.arange(2, device=order.device)[:, None]  # (2, 1)
        slot = torch.arange(child_slots, device=order.device)  # (child_slots,)
        group_size = (order < num_tokens).sum(2)[:, :, None, None]  # (B, groups, 1, 1)
        child_start = child * ((group_size + 1) // 2)  # (B, groups, 2, 1)
        child_size = (group_size + 1 - child) // 2  # (B, groups, 2, 1)
        rank = (child_start + slot).flatten(2).clamp(max=order.shape[2] - 1)  # (B, groups, 2 * child_slots)
        is_padding = (slot >= child_size).flatten(2)  # (B, groups, 2 * child_slots)
        order = order.gather(2, rank).masked_fill(is_padding, num_tokens)
    return order.view(-1, num_children, child_slots)


@torch.fx.wrap
def balanced_clusters(x: Tensor, cluster_size: int) -> Tensor:
    """Group each image of x (B, H, W, C) into clusters of similar tokens: an order of (B, clusters, slots)."""
    num_tokens = int(x.shape[1] * x.shape[2])
    order = torch.arange(num_tokens, device=x.device).expand(x.shape[0], 1, -1)
    splits = count_splits(num_tokens, cluster_size)
    if splits == 0:
        return order
    unit = _unit_length(x.detach().to(torch.promote_types(x.dtype, torch.float32)))
    for level in range(splits):
        groups = to_groups(unit, order) if level > 0 else unit.flatten(1, 2)
        ranking = split(groups, real_slots(x, order))
        order = order.gather(2, ranking.view_as(order))
        order = children_as_groups(order, num_tokens)
    return order


class BalancedClustering(nn.Module):
    """Sorts the tokens of a map (B, H, W, C) into clusters of about `cluster_size`, whose sizes differ by at most one.

    Returns (B, clusters, slots): the raster index of the token in each slot, or H * W where a slot is left over.
    """

    def __init__(self, cluster_size: int = 49) -> None:
        super().__init__()
        self.cluster_size = check_count("cluster_size", cluster_size)

    def forward(self, x: Tensor) -> Tensor:
        return balanced_clusters(x, self.cluster_size)
