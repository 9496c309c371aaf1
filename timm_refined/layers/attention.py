"""Multi-head attention within groups of tokens."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import use_fused_attn
from torch import Tensor, nn

from . import groups
from .export_guard import is_exporting


def split_heads(qkv: Tensor, num_heads: int) -> tuple[Tensor, Tensor, Tensor]:
    """(groups, N, 3 * heads * d) to Q, K and V, each (groups, heads, N, d)."""
    q, k, v = qkv.reshape(qkv.shape[0], qkv.shape[1], 3, num_heads, -1).unbind(2)
    return q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)


def _is_past(count: int, limit: int) -> bool:
    """Never in an exported graph, whose batch has to stay free."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only on this bare condition)
        if is_exporting() or torch.jit.is_tracing():
            return False
    return count > limit


@torch.fx.wrap
def fused_attention(q: Tensor, k: Tensor, v: Tensor, real: Tensor | None, dropout: float) -> Tensor:
    """torch's kernel, over the keys where `real` (groups, N) is True."""
    max_groups = 65_535  # CUDA's kernels lay the groups along an axis of their grid, which is no longer than this
    mask = None if real is None else real[:, None, None]
    if not _is_past(q.shape[0], max_groups):
        return F.scaled_dot_product_attention(q, k, v, mask, dropout)
    parts = []
    for start in range(0, q.shape[0], max_groups):
        end = start + max_groups
        part_mask = None if mask is None else mask[start:end]
        parts.append(F.scaled_dot_product_attention(q[start:end], k[start:end], v[start:end], part_mask, dropout))
    return torch.cat(parts)


class PlainAttention(nn.Module):
    """Attention with no notion of position. Subclasses decide which tokens meet."""

    fused_attn: torch.jit.Final[bool]

    def __init__(
        self,
        dim: int,
        num_heads: int,
        head_dim: int | None = None,
        qkv_bias: bool = True,
        attn_drop: float = 0.0,
        proj_drop: float = 0.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        head_dim = head_dim or dim // num_heads
        self.num_heads = num_heads
        self.scale = head_dim**-0.5
        self.fused_attn = use_fused_attn()
        self.qkv = nn.Linear(dim, 3 * num_heads * head_dim, bias=qkv_bias, device=device, dtype=dtype)
        self.attn_drop = nn.Dropout(attn_drop)
        self.proj = nn.Linear(num_heads * head_dim, dim, device=device, dtype=dtype)
        self.proj_drop = nn.Dropout(proj_drop)
        self.softmax = nn.Softmax(dim=-1)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "fused_attn" not in state:  # pickled by release 0.1.0
            self.fused_attn = use_fused_attn()  # type: ignore[misc]
            self.scale = (self.proj.in_features // self.num_heads) ** -0.5
            self.softmax = nn.Softmax(dim=-1)

    def mix(self, tokens: Tensor, real: Tensor | None = None) -> Tensor:
        """softmax(Q K^T / sqrt(d)) V within each group of (groups, N, C), over the keys where `real` is True."""
        q, k, v = split_heads(self.qkv(tokens), self.num_heads)
        if self.fused_attn:
            # The dropout has a mode of its own, and may have been replaced by an Identity.
            dropout = self.attn_drop.p if hasattr(self.attn_drop, "p") and self.attn_drop.training else 0.0
            out = fused_attention(q, k, v, real, dropout)
        else:
            scores = groups.hide((q * self.scale) @ k.transpose(2, 3), real, 3)
            out = self.attn_drop(self.softmax(scores)) @ v
        return self.proj_drop(self.proj(out.transpose(1, 2).flatten(2)))
