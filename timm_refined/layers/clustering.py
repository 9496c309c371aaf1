"""Balanced hierarchical 2-means on cosine similarity, after BOAT (arXiv 2201.13027). This part is ours.

All groups of all images are split at once. Shapes depend on the number of tokens alone, never on their values,
so the clustering runs on the meta device and exports.
"""

import torch
import torch.nn.functional as F
from timm.layers import register_notrace_function
from torch import Tensor, nn

from .groups import to_groups
from .precision import at_least_float32, precise_bmm


def count_splits(tokens: int, cluster_size: int) -> int:
    """max(0, round(log2(tokens / cluster_size))), in integers so that every runtime agrees."""
    splits = 0
    while tokens * tokens > 2 * cluster_size * cluster_size:
        cluster_size *= 2
        splits += 1
    return splits


def _rank(scores: Tensor) -> Tensor:
    """The slots by falling score. Ties keep their order."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only on this bare condition)
        if torch.onnx.is_in_onnx_export():  # a stable sort does not export
            return scores.sort(dim=-1, descending=True)[1]
    return scores.sort(dim=-1, descending=True, stable=True)[1]


def _two_means(groups: Tensor, padding: Tensor, half: Tensor) -> Tensor:
    """Rank the slots of each group (groups, slots, C) so that the first `half` are one child and the padding last."""
    first = torch.arange(groups.shape[1], device=groups.device) < half
    child_of_rank = torch.stack([first, ~first], dim=1).to(groups.dtype)  # (groups, 2, slots)
    child_of_slot = child_of_rank
    ranking = half  # TorchScript needs it defined before the loop
    for step in range(3):
        if step > 0:
            child_of_slot = child_of_rank.scatter(2, ranking.unsqueeze(1).expand(-1, 2, -1), child_of_rank)
        # A sum points where the mean does, and the padding is zeros, so it adds nothing.
        centroids = F.normalize(precise_bmm(child_of_slot, groups), dim=2)  # (groups, 2, C)
        # Not a matrix product, which rounds its last rows differently and so would break ties between equal tokens.
        scores = (groups * (centroids[:, :1] - centroids[:, 1:])).sum(2)
        ranking = _rank(scores.masked_fill(padding, float("-inf")))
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
    tokens = x.shape[1] * x.shape[2]
    unit = F.normalize(at_least_float32(x.detach()), dim=3)
    order = torch.arange(tokens, device=x.device).expand(x.shape[0], 1, -1)
    for _ in range(count_splits(int(tokens), cluster_size)):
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
