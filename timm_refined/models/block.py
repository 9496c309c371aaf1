"""Swin's block on our window functions, and the means to rebuild one of timm's as one of ours."""

from typing import Any

from timm.layers import get_device_dtype
from timm.models.swin_transformer import SwinTransformerBlock, WindowAttention
from torch import Tensor, nn

from ..layers.groups import from_groups, real_slots, to_groups
from ..layers.window_attention import FusedWindowAttention
from ..layers.windows import shift_mask, window_order


def take_over(module: nn.Module, swin_module: nn.Module) -> None:
    """Initialise a subclass of a Swin module from an instance that timm built, which must not be used afterwards.

    timm's Swin has no argument for the class of its stages or blocks. Taking over the ones it builds keeps every
    argument, default and parameter name timm's own.
    """
    vars(module).update(vars(swin_module))


def attention_args(attn: WindowAttention) -> dict[str, Any]:
    """The arguments that a window attention was built with, apart from its window."""
    return {
        "dim": attn.dim,
        "num_heads": attn.num_heads,
        "head_dim": attn.proj.in_features // attn.num_heads,
        "qkv_bias": attn.qkv.bias is not None,
        "attn_drop": attn.attn_drop.p,
        "proj_drop": attn.proj_drop.p,
        **get_device_dtype(attn),
    }


class WindowBlock(SwinTransformerBlock):
    """Swin's W-MSA or SW-MSA block."""

    def __init__(self, block: SwinTransformerBlock, attention: type[WindowAttention] = FusedWindowAttention) -> None:
        take_over(self, block)
        self.attn = attention(window_size=self.window_size, **attention_args(block.attn))

    def attention_and_mlp(self, x: Tensor) -> Tensor:
        x = x + self.drop_path1(self._attn(self.norm1(x)))
        return x + self.drop_path2(self.mlp(self.norm2(x)))

    def _attn(self, x: Tensor) -> Tensor:
        order = window_order(x, self.window_size, self.shift_size)
        mask = shift_mask(x, self.window_size, self.shift_size)
        windows = self.attn(to_groups(x, order), mask, real_slots(x, order))
        return from_groups(windows, order, x.shape[1], x.shape[2])

    def forward(self, x: Tensor) -> Tensor:
        return self.attention_and_mlp(x)
