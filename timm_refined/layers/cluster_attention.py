"""Attention within clusters of similar tokens, wherever in the image they lie."""

from typing import Any

from timm.layers import get_device_dtype, use_fused_attn
from torch import Tensor

from . import groups
from .attention import PlainAttention
from .checks import Builder
from .clustering import BalancedClustering


class ClusterAttention(PlainAttention):
    """Maps (B, H, W, dim) to the same shape. The other arguments are `PlainAttention`'s.

    There is one clustering an image, shared by all heads. A cluster has no geometry, so there is no position bias.
    """

    def __init__(
        self,
        dim: int,
        num_heads: int,
        cluster_size: int = 49,
        cluster_layer: Builder = BalancedClustering,
        **kwargs: Any,
    ) -> None:
        super().__init__(dim, num_heads, **kwargs)
        # Off by default, as in Swin's windows: in bfloat16 on a CPU, such small groups are faster without it.
        self.fused_attn = use_fused_attn(experimental=True)  # type: ignore[misc]
        self.cluster = cluster_layer(cluster_size).to(**get_device_dtype(self))

    def forward(self, x: Tensor) -> Tensor:
        order = self.cluster(x)
        clusters = self.mix(groups.to_groups(x, order), groups.real_slots(x, order))
        return groups.from_groups(clusters, order, x.shape[1], x.shape[2])
