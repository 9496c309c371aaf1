"""Multi-head attention within groups of tokens, on torch's fused kernel wherever that is faster."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .eager import eager_on_cpu
from .linear import linear


def split_heads(qkv: Tensor, num_heads: int) -> tuple[Tensor, Tensor, Tensor]:
    """(groups, N, 3 * heads * d) to Q, K and V, each (groups, heads, N, d)."""
    q, k, v = qkv.reshape(qkv.shape[0], qkv.shape[1], 3, num_heads, -1).unbind(2)
    return q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)


def query_key_products(q: Tensor, k: Tensor) -> Tensor:
    """Q K^T: (groups, heads, N, N)."""
    return q @ k.contiguous().mT  # otherwise the product copies K transposed, element by element


def kernel_is_slow(q: Tensor) -> bool:
    """In bfloat16 the CPU's kernel takes 1.5 times as long as forming a window's scores, and 6 times with gradients.

    Groups larger than a 16x16 window stay on the kernel, whose memory is linear in their size.
    """
    return eager_on_cpu(q) and q.dtype == torch.bfloat16 and q.shape[2] <= 256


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

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only on this bare condition)
            if kernel_is_slow(q):
                scores = query_key_products(q, k) * q.shape[3] ** -0.5
                scores = scores if mask is None else scores.masked_fill(~mask, torch.finfo(scores.dtype).min)
                return (self.attn_drop(scores.softmax(-1)) @ v).transpose(1, 2).flatten(2)
        return attend(q, k, v, mask, self.attn_drop.p if self.training else 0.0)

    def mix(self, groups: Tensor, mask: Tensor | None = None) -> Tensor:
        """Attend within each group of (groups, N, C), to the keys where the mask is True."""
        qkv = self.qkv(groups) if torch.jit.is_scripting() else linear(self.qkv, groups)
        q, k, v = split_heads(qkv, self.num_heads)
        out = self._attend(q, k, v, mask)
        return self.proj_drop(self.proj(out) if torch.jit.is_scripting() else linear(self.proj, out))
