"""Attention within clusters of similar tokens, wherever in the image they lie."""

from typing import Any

from timm.layers import register_notrace_function
from torch import Tensor

from .attention import PlainAttention
from .clustering import BalancedClustering
from .groups import from_groups, real_slots, to_groups


@register_notrace_function
def key_mask(real: Tensor | None) -> Tensor | None:
    return None if real is None else real[:, None, None, :]


class ClusterAttention(PlainAttention):
    """One clustering per image, shared by all heads. A cluster has no geometry, so there is no position bias."""

    def __init__(self, dim: int, num_heads: int, cluster_size: int = 49, **kwargs: Any) -> None:
        super().__init__(dim, num_heads, **kwargs)
        self.cluster = BalancedClustering(cluster_size)

    def forward(self, x: Tensor) -> Tensor:
        order = self.cluster(x)
        clusters = self.mix(to_groups(x, order), key_mask(real_slots(x, order)))
        return from_groups(clusters, order, x.shape[1], x.shape[2])
