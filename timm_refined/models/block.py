"""Swin's block on our window functions."""

import torch
from timm.models.swin_transformer import SwinTransformerBlock, WindowAttention
from torch import Tensor

from ..layers.groups import real_slots
from ..layers.window_attention import FusedWindowAttention
from ..layers.windows import from_windows, order_unless_tiled, shift_mask, to_windows
from .drop_path import add_branch
from .mlp import LeanMlp
from .take_over import attention_args, take_over


class Block(SwinTransformerBlock):
    """The two residual branches of every block. A subclass brings its `_attn`."""

    def __init__(self, block: SwinTransformerBlock) -> None:
        take_over(self, block)
        self.mlp = LeanMlp(block.mlp)

    def attention_branch(self, x: Tensor) -> Tensor:
        return self._attn(self.norm1(x))

    def mlp_branch(self, x: Tensor) -> Tensor:
        return self.mlp(self.norm2(x))

    def attention_and_mlp(self, x: Tensor) -> Tensor:
        if torch.jit.is_scripting():  # TorchScript cannot pass a branch on
            x = x + self.drop_path1(self.attention_branch(x))
            return x + self.drop_path2(self.mlp_branch(x))
        x = add_branch(self, x, self.attention_branch, self.drop_path1)
        return add_branch(self, x, self.mlp_branch, self.drop_path2)

    def forward(self, x: Tensor) -> Tensor:
        return self.attention_and_mlp(x)


class WindowBlock(Block):
    """Swin's W-MSA or SW-MSA block."""

    def __init__(self, block: SwinTransformerBlock, attention: type[WindowAttention] = FusedWindowAttention) -> None:
        super().__init__(block)
        self.attn = attention(window_size=self.window_size, **attention_args(block.attn))

    def _attn(self, x: Tensor) -> Tensor:
        order = order_unless_tiled(x, self.window_size, self.shift_size)
        mask = shift_mask(x, self.window_size, self.shift_size)
        real, height, width = real_slots(x, order), x.shape[1], x.shape[2]
        x = to_windows(x, order, self.window_size)  # frees the map before the attention, where memory peaks
        return from_windows(self.attn(x, mask, real), order, self.window_size, height, width)
