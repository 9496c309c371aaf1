"""Swin's block at any image size."""

from inspect import signature
from typing import Any

import torch
from timm.layers import get_device_dtype
from timm.models.swin_transformer import SwinTransformerBlock, WindowAttention
from torch import Tensor, nn

from ..layers import EHSA, LocalConv, groups, windows
from ..layers.checks import Builder


def attention_args(attn: WindowAttention) -> dict[str, Any]:
    """The dimensions of a window attention apart from its window, for a layer that takes its place."""
    return {
        "dim": attn.dim,
        "num_heads": attn.num_heads,
        "head_dim": attn.proj.in_features // attn.num_heads,
        "qkv_bias": attn.qkv.bias is not None,
        "attn_drop": attn.attn_drop.p,
        "proj_drop": attn.proj_drop.p,
        **get_device_dtype(attn),
    }


def _check_ehsa_layer(attn: nn.Module) -> None:
    if not isinstance(attn, WindowAttention):
        raise TypeError("ehsa_layer must make a subclass of EHSA or of timm's WindowAttention.")
    try:
        signature(attn.forward).bind("x", "mask", "real")
    except TypeError as error:
        message = "The forward of an ehsa_layer must take x, mask and real. For Swin's own attention, pass ehsa=False."
        raise TypeError(message) from error


class WindowBlock(SwinTransformerBlock):
    """Swin's W-MSA or SW-MSA block. Takes the arguments of timm's block, and the models' own."""

    ehsa: torch.jit.Final[bool]

    def __init__(
        self,
        *args: Any,
        ehsa: bool = False,
        ehsa_layer: Builder = EHSA,
        local_conv: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.ehsa = bool(ehsa)
        if ehsa:
            self.attn: Any = ehsa_layer(window_size=self.window_size, **attention_args(self.attn))
            _check_ehsa_layer(self.attn)
        norm_layer = kwargs.get("norm_layer", nn.LayerNorm)
        self.local = LocalConv(self.dim, norm_layer, **get_device_dtype(self)) if local_conv else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "ehsa"):  # pickled by release 0.1.0
            self.ehsa = isinstance(self.attn, EHSA)  # type: ignore[misc]
        if not hasattr(self, "local"):  # by 0.2.0
            self.local = None

    def attend(self, x: Tensor) -> Tensor:
        window, shift = self.window_size, self.shift_size
        order = windows.order_unless_tiled(x, window, shift)
        mask = windows.shift_mask(x, window, shift) if any(shift) else None
        tokens = windows.to_windows(x, order, window)
        tokens = self.attn(tokens, mask, groups.real_slots(x, order)) if self.ehsa else self.attn(tokens, mask)
        return windows.from_windows(tokens, order, window, x.shape[1], x.shape[2])

    def attention_and_mlp(self, x: Tensor) -> Tensor:
        x = x + self.drop_path1(self.attend(self.norm1(x)))
        x = x + self.drop_path2(self.mlp(self.norm2(x)))
        if self.local is not None:
            x = x + self.drop_path2(self.local(x))
        return x

    def forward(self, x: Tensor) -> Tensor:
        return self.attention_and_mlp(x)
