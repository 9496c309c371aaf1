"""Swin's block on our window functions."""

from timm.models.swin_transformer import SwinTransformerBlock, WindowAttention
from torch import Tensor

from ..layers.groups import from_groups, real_slots, to_groups
from ..layers.window_attention import FusedWindowAttention
from ..layers.windows import shift_mask, window_order
from .mlp import LeanMlp
from .take_over import attention_args, take_over


class WindowBlock(SwinTransformerBlock):
    """Swin's W-MSA or SW-MSA block."""

    def __init__(self, block: SwinTransformerBlock, attention: type[WindowAttention] = FusedWindowAttention) -> None:
        take_over(self, block)
        self.attn = attention(window_size=self.window_size, **attention_args(block.attn))
        self.mlp = LeanMlp(block.mlp)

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
