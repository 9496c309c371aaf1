"""Balanced hierarchical 2-means on cosine similarity, after BOAT (arXiv 2201.13027). This part is ours.

All groups of all images are split at once. Shapes depend on the number of tokens alone, never on their values,
so the clustering runs on the meta device and exports.
"""

import torch
from timm.layers import register_notrace_function
from torch import Tensor, nn

from .eager import eager_on_cpu
from .groups import to_groups
from .precision import at_least_float32, precise_bmm


def count_splits(tokens: int, cluster_size: int) -> int:
    """max(0, round(log2(tokens / cluster_size))), in integers so that every runtime agrees."""
    splits = 0
    while tokens * tokens > 2 * cluster_size * cluster_size:
        cluster_size *= 2
        splits += 1
    return splits


def _unit(x: Tensor) -> Tensor:
    return x / torch.linalg.vector_norm(x, dim=-1, keepdim=True).clamp_min(1e-12)


def _rank(scores: Tensor) -> Tensor:
    """The slots by falling score. Ties keep their order."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only on this bare condition)
        if torch.onnx.is_in_onnx_export():  # a stable sort does not export
            return scores.sort(dim=-1, descending=True)[1]
    return scores.sort(dim=-1, descending=True, stable=True)[1]


def _top_half(scores: Tensor) -> Tensor:
    """The slots that `_rank` puts in the first half, in any order."""
    slots = scores.shape[-1]
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only on this bare condition)
        if scores.dtype == torch.float32 and eager_on_cpu(scores):
            # Selecting takes a quarter of the time of sorting. A slope far below float32's rounding settles the ties.
            sloped = scores.sub(torch.arange(slots, dtype=torch.float64, device=scores.device), alpha=2.0**-50)
            return sloped.topk(slots // 2, sorted=False)[1]
    return _rank(scores)[..., : slots // 2]


def _direction(sums: Tensor) -> Tensor:
    """Centroid 1 minus centroid 2 at unit length, (groups, 1, C), from the children's sums, which point as means do."""
    first, second = _unit(sums).chunk(2, dim=1)
    return first - second


def _rank_along(direction: Tensor, groups: Tensor, padding: Tensor | None = None) -> Tensor:
    # Not a matrix product, which rounds its last rows differently and so would break ties between equal tokens.
    scores = (groups * direction).sum(2)
    return _rank(scores if padding is None else scores.masked_fill(padding, float("-inf")))


def _split_evenly(unit: Tensor, members: Tensor) -> Tensor:
    """Halve groups of one even size, given as rows of unit (tokens, C): (groups, n) becomes (2 * groups, n / 2).

    The result is `_split`'s in half the time, because nothing is padded and only the last ranking has to be whole.
    """
    slots, channels = members.shape[1], unit.shape[1]
    groups = unit.index_select(0, members.flatten()).view(-1, slots, channels)
    first, second = torch.eye(2, dtype=unit.dtype, device=unit.device).unsqueeze(2).unbind(0)  # weights in the two sums
    first, second = first.expand(groups.shape[0], 2, slots // 2), second.expand(groups.shape[0], 2, slots)
    sums, columns = groups.view(-1, 2, slots // 2, channels).sum(2), groups.transpose(1, 2)
    for _ in range(2):  # here a matrix product will do: the sums are the same whichever of two equal tokens goes first
        top = _top_half(precise_bmm(_direction(sums), columns))
        sums = precise_bmm(second.scatter(2, top.expand(-1, 2, -1), first), groups)
    return members.gather(1, _rank_along(_direction(sums), groups)).view(-1, slots // 2)


def _two_means(groups: Tensor, padding: Tensor, half: Tensor) -> Tensor:
    """Rank the slots of each group (groups, slots, C) so that the first `half` are one child and the padding last."""
    first = torch.arange(groups.shape[1], device=groups.device) < half
    child_of_rank = torch.stack([first, ~first], dim=1).to(groups.dtype)  # (groups, 2, slots)
    child_of_slot = child_of_rank
    ranking = half  # TorchScript needs it defined before the loop
    for step in range(3):
        if step > 0:
            child_of_slot = child_of_rank.scatter(2, ranking.unsqueeze(1).expand(-1, 2, -1), child_of_rank)
        sums = precise_bmm(child_of_slot, groups)  # the padding is zeros, so it adds nothing
        ranking = _rank_along(_direction(sums), groups, padding)
    return ranking


def _split(unit: Tensor, order: Tensor) -> Tensor:
    """Halve every group: an order of (B, groups, slots) becomes (B, 2 * groups, ceil(slots / 2))."""
    tokens = unit.shape[1] * unit.shape[2]
    groups, slots = order.shape[1], order.shape[2]
    members = order.flatten(0, 1)
    half = ((members < tokens).sum(1, keepdim=True) + 1) // 2
    members = members.gather(1, _two_means(to_groups(unit, order), members == tokens, half))
    child_slots = (slots + 1) // 2
    slot = torch.arange(child_slots, device=order.device)
    first = members[:, :child_slots].masked_fill(slot >= half, tokens)
    second = torch.cat([members, torch.full_like(half, tokens)], dim=1).gather(1, half + slot)
    return torch.cat([first, second], dim=1).view(-1, 2 * groups, child_slots)


@register_notrace_function
def balanced_clusters(x: Tensor, cluster_size: int) -> Tensor:
    """Group each image of x (B, H, W, C) into clusters of similar tokens: an order of (B, clusters, slots)."""
    batch, tokens = x.shape[0], int(x.shape[1] * x.shape[2])
    splits, slots = count_splits(tokens, cluster_size), tokens
    if splits == 0:
        return torch.arange(tokens, device=x.device).expand(batch, 1, -1)
    unit = _unit(at_least_float32(x.detach()))
    # Groups stay equal for as long as their size is even, which at 224 px is to the end.
    rows, members = unit.flatten(0, 2), torch.arange(batch * tokens, device=x.device).view(-1, tokens)
    while splits > 0 and slots % 2 == 0 and not torch.compiler.is_compiling():  # compiled, `_split` is faster
        members, splits, slots = _split_evenly(rows, members), splits - 1, slots // 2
    order = members.view(-1, tokens // slots, slots) % tokens
    for _ in range(splits):
        order = _split(unit, order)
    return order


class BalancedClustering(nn.Module):
    """Clusters of about `cluster_size` tokens, whose sizes differ by at most one."""

    def __init__(self, cluster_size: int) -> None:
        super().__init__()
        self.cluster_size = cluster_size

    def forward(self, x: Tensor) -> Tensor:
        return balanced_clusters(x, self.cluster_size)

    def extra_repr(self) -> str:
        return f"cluster_size={self.cluster_size}"
