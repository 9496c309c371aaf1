"""The means to rebuild a module of timm's Swin as one of ours."""

from typing import Any

from timm.layers import get_device_dtype
from timm.models.swin_transformer import WindowAttention
from torch import nn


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
