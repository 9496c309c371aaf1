"""The Refined Transformer: Swin with every SW-MSA replaced by attention within clusters of refined tokens."""

from typing import Any

from timm.layers import get_device_dtype, to_2tuple
from timm.models import generate_default_cfgs, register_model
from timm.models.swin_transformer import SwinTransformerBlock, resolve_stage_window_sizes
from torch import Tensor, nn

from ..layers.cbam import CBAM
from ..layers.cluster_attention import ClusterAttention
from .block import Block, WindowBlock
from .build import SWIN_SMALL, SWIN_TINY, build
from .stage import Stage
from .take_over import attention_args
from .trunk import Trunk, check_switches


class RefinedBlock(Block):
    """The RF-MSA block: refine, cluster, and attend within clusters as large as a window."""

    def __init__(self, block: SwinTransformerBlock, window_size: tuple[int, int], cbam: bool) -> None:
        super().__init__(block)
        self.shift_size = self.target_shift_size = (0, 0)
        self.attn_mask = None
        self.cbam = CBAM(self.dim, **get_device_dtype(block)) if cbam else nn.Identity()
        cluster_size = window_size[0] * window_size[1]
        self.attn: Any = ClusterAttention(cluster_size=cluster_size, **attention_args(block.attn))

    def set_input_size(
        self, feat_size: tuple[int, int], window_size: tuple[int, int], always_partition: bool | None = None
    ) -> None:
        self.input_resolution = feat_size
        height, width = to_2tuple(window_size)
        self.attn.cluster.cluster_size = height * width

    def _attn(self, x: Tensor) -> Tensor:
        return self.attn(self.cbam(x))


class RefinedTransformer(Trunk):
    """Takes the arguments of timm's `SwinTransformer`, and `cbam=False` to cluster without refining first."""

    def __init__(self, *args: Any, window_size: Any = 7, cbam: bool = True, **kwargs: Any) -> None:
        check_switches(cbam=cbam)

        def rebuild(index: int, stage: Any) -> nn.Module:
            # The window as asked for. A block's own has been cut to the size of its map.
            window = resolve_stage_window_sizes(window_size, self.num_layers)[index]
            for i, block in enumerate(stage.blocks):
                stage.blocks[i] = RefinedBlock(block, window, cbam) if i % 2 else WindowBlock(block)
            return Stage(stage)

        super().__init__(rebuild, *args, window_size=window_size, **kwargs)


default_cfgs = generate_default_cfgs({"refined_tiny.swin_in1k": SWIN_TINY, "refined_small.swin_in1k": SWIN_SMALL})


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
