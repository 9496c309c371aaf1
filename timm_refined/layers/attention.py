"""Multi-head attention within groups of tokens, on torch's fused kernel."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .linear import linear


def split_heads(qkv: Tensor, num_heads: int) -> tuple[Tensor, Tensor, Tensor]:
    """(groups, N, 3 * heads * d) to Q, K and V, each (groups, heads, N, d)."""
    q, k, v = qkv.reshape(qkv.shape[0], qkv.shape[1], 3, num_heads, -1).unbind(2)
    return q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    """softmax(Q K^T / sqrt(d) + mask) V with the heads joined again: (groups, N, heads * d)."""
    out = F.scaled_dot_product_attention(q, k, v, attn_mask=mask, dropout_p=dropout).transpose(1, 2)
    if torch.compiler.is_compiling():  # an exporter may swap the kernel for one whose output cannot be viewed flat
        out = out.clone(memory_format=torch.contiguous_format)
    return out.flatten(2)


class PlainAttention(nn.Module):
    """Attention with no notion of position. Subclasses decide which tokens meet."""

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
        self.num_heads = num_heads
        width = num_heads * (head_dim or dim // num_heads)
        self.qkv = nn.Linear(dim, 3 * width, bias=qkv_bias, device=device, dtype=dtype)
        self.attn_drop = nn.Dropout(attn_drop)
        self.proj = nn.Linear(width, dim, device=device, dtype=dtype)
        self.proj_drop = nn.Dropout(proj_drop)

    def mix(self, groups: Tensor, mask: Tensor | None = None) -> Tensor:
        """Attend within each group of (groups, N, C)."""
        qkv = self.qkv(groups) if torch.jit.is_scripting() else linear(self.qkv, groups)
        q, k, v = split_heads(qkv, self.num_heads)
        out = attend(q, k, v, mask, self.attn_drop.p if self.training else 0.0)
        return self.proj_drop(self.proj(out) if torch.jit.is_scripting() else linear(self.proj, out))
