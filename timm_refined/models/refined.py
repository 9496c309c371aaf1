"""The Refined Transformer: Swin with every SW-MSA replaced by attention within clusters of refined tokens."""

import math
from functools import partial
from typing import Any

from timm.layers import get_device_dtype, to_2tuple
from timm.models import generate_default_cfgs, register_model
from timm.models.swin_transformer import SwinTransformerBlock, SwinTransformerStage
from torch import Tensor, nn

from ..layers import CBAM, BalancedClustering, ClusterAttention, LocalConv
from ..layers.checks import Builder, check_layer, check_switches
from .block import WindowBlock, attention_args
from .build import SWIN_SMALL, SWIN_SMALL_22K, SWIN_TINY, SWIN_TINY_22K, build
from .trunk import Trunk


class RefinedBlock(SwinTransformerBlock):
    """The RF-MSA block: refine, cluster, and attend within clusters. Takes the arguments of timm's block too."""

    def __init__(
        self,
        *args: Any,
        cbam: bool = True,
        cluster_size: int | None = None,
        cbam_layer: Builder = CBAM,
        cluster_layer: Builder = BalancedClustering,
        local_conv: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs["shift_size"] = 0
        super().__init__(*args, **kwargs)
        self.cbam = cbam_layer(self.dim, **get_device_dtype(self)) if cbam else nn.Identity()
        self.follows_window = cluster_size is None
        if cluster_size is None:  # the window as asked for; the block's own has been cut to the size of its map
            cluster_size = math.prod(to_2tuple(kwargs.get("window_size", 7)))
        dimensions = attention_args(self.attn)
        self.attn: Any = ClusterAttention(cluster_size=cluster_size, cluster_layer=cluster_layer, **dimensions)
        norm_layer = kwargs.get("norm_layer", nn.LayerNorm)
        self.local = LocalConv(self.dim, norm_layer, **get_device_dtype(self)) if local_conv else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "follows_window"):  # pickled by release 0.1.0
            self.follows_window = True
        if not hasattr(self, "local"):  # by 0.2.0
            self.local = None

    def set_input_size(
        self, feat_size: tuple[int, int], window_size: tuple[int, int], always_partition: bool | None = None
    ) -> None:
        self.input_resolution = feat_size
        if self.follows_window:
            self.attn.cluster.cluster_size = math.prod(to_2tuple(window_size))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop_path1(self.attn(self.cbam(self.norm1(x))))
        x = x + self.drop_path2(self.mlp(self.norm2(x)))
        if self.local is not None:
            x = x + self.drop_path2(self.local(x))
        return x


class RefinedTransformer(Trunk):
    """Takes the arguments of timm's `SwinTransformer`, and these.

    Args:
        cbam: Whether tokens are refined before they are clustered.
        cluster_size: About how many tokens a cluster has. The default is the area of `window_size`.
        local_conv: Whether each odd block adds a `LocalConv`, which the paper does not have.
        cbam_layer, cluster_layer: What is called in place of `CBAM` and of `BalancedClustering`.
    """

    def __init__(
        self,
        *args: Any,
        cbam: bool = True,
        cluster_size: int | None = None,
        cbam_layer: Builder = CBAM,
        cluster_layer: Builder = BalancedClustering,
        local_conv: bool = False,
        **kwargs: Any,
    ) -> None:
        check_switches(cbam=cbam, local_conv=local_conv)
        check_layer("cbam_layer", cbam_layer, CBAM, cbam)
        check_layer("cluster_layer", cluster_layer, BalancedClustering)
        odd = partial(
            RefinedBlock,
            cbam=cbam,
            cluster_size=cluster_size,
            cbam_layer=cbam_layer,
            cluster_layer=cluster_layer,
            local_conv=local_conv,
        )
        super().__init__(WindowBlock, odd, SwinTransformerStage, *args, **kwargs)


default_cfgs = generate_default_cfgs(  # a model's first tag is its default
    {
        "refined_tiny.swin_in1k": SWIN_TINY,
        "refined_tiny.swin_in22k_ft_in1k": SWIN_TINY_22K,
        "refined_small.swin_in22k_ft_in1k": SWIN_SMALL_22K,
        "refined_small.swin_in1k": SWIN_SMALL,
    }
)


@register_model
def refined_tiny(pretrained: bool = False, **kwargs: Any) -> RefinedTransformer:
    """Refined-T, the size of Swin-T."""
    defaults = {"depths": (2, 2, 6, 2), "drop_path_rate": 0.2}
    return build(RefinedTransformer, "refined_tiny", pretrained, **defaults | kwargs)


@register_model
def refined_small(pretrained: bool = False, **kwargs: Any) -> RefinedTransformer:
    """Refined-S, the size of Swin-S."""
    defaults = {"depths": (2, 2, 18, 2), "drop_path_rate": 0.3}
    return build(RefinedTransformer, "refined_small", pretrained, **defaults | kwargs)
