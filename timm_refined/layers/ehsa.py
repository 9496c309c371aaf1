"""EHSA, WINter-ViT's efficient head self-attention.

The paper gates each head's scores A = Q K^T / sqrt(d) and normalises them with a one-group GroupNorm. Softmax
cancels the mean that the norm subtracts, so what remains is one temperature per window and head. That needs only
the first two moments of A.
"""

from typing import Any

import torch
from timm.models.swin_transformer import WindowAttention
from torch import Tensor, nn

from .attention import split_heads


@torch.fx.wrap
def score_moments(scores: Tensor, real: Tensor | None) -> tuple[Tensor, Tensor]:
    """The means of A and of A^2 over real queries and keys, each (windows, heads)."""
    dtype = torch.promote_types(scores.dtype, torch.float32)  # the squares overflow in half precision
    if real is None:
        count = torch.ones(1, dtype=dtype, device=scores.device) * scores.shape[2]
    else:
        count = real.sum(1, keepdim=True).to(dtype)
        scores = scores * (real[:, None, :, None] & real[:, None, None, :])
    norm = torch.linalg.vector_norm(scores, dim=(2, 3), dtype=dtype)
    return scores.sum((2, 3), dtype=dtype) / count**2, (norm / count) ** 2


class EHSA(WindowAttention):
    """Window attention whose heads are gated by their mean score. Takes the arguments of timm's `WindowAttention`."""

    relative_position_index: Tensor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        table = self.relative_position_bias_table
        self.gate_weight = nn.Parameter(table.new_zeros(self.num_heads))
        self.gate_bias = nn.Parameter(table.new_zeros(self.num_heads))
        self.norm_weight = nn.Parameter(table.new_ones(self.num_heads))
        self.eps = 1e-5
        # Modules, so that forward hooks can read both values: (windows, heads).
        self.gate = nn.Sigmoid()
        self.temperature = nn.Identity()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if hasattr(self, "norm_weight"):  # timm's constructor calls this before ours has run
            nn.init.zeros_(self.gate_weight)
            nn.init.zeros_(self.gate_bias)
            nn.init.ones_(self.norm_weight)

    def temperature_of(self, mean: Tensor, mean_square: Tensor) -> Tensor:
        """From the moments of A to the factor on it: (windows, heads)."""
        gate = self.gate(self.gate_weight * mean + self.gate_bias)
        variance = (gate**2 * mean_square).mean(1, keepdim=True) - (gate * mean).mean(1, keepdim=True) ** 2
        variance = variance.clamp(min=0.0)  # rounding takes the difference below zero where A is constant
        # Not rsqrt: with one head and a weight of 1, onnxruntime optimises its export into a broken graph.
        return self.temperature(self.norm_weight * gate / torch.sqrt(variance + self.eps))

    def forward(self, x: Tensor, mask: Tensor | None = None, real: Tensor | None = None) -> Tensor:
        """Attend within each window of x (windows, N, C).

        `mask` is Swin's shift mask, (windows of one image, N, N). `real` (windows, N) is False in the padding.
        """
        q, k, v = split_heads(self.qkv(x), self.num_heads)
        scores = (q * self.scale) @ k.transpose(2, 3)  # (windows, heads, N, N)
        # Under autocast the softmax is in the bias's float32, as Swin's is. In bfloat16 a CPU takes longer over it.
        scores = scores.type_as(self.relative_position_bias_table)
        mean, mean_square = score_moments(scores, real)
        temperature = self.temperature_of(mean, mean_square).type_as(scores)
        bias = self.relative_position_bias_table[self.relative_position_index]  # (N, N, heads)
        bias = bias.permute(2, 0, 1).contiguous()[None]  # (1, heads, N, N)
        if mask is not None:
            bias = bias + mask[:, None]  # (windows of one image, heads, N, N)
        # Split by image, so that the bias broadcasts over the batch.
        scores = scores.view(-1, bias.shape[0], self.num_heads, x.shape[1], x.shape[1])
        temperature = temperature.view(-1, bias.shape[0], self.num_heads, 1, 1)
        scores = torch.addcmul(bias.type_as(scores), scores, temperature)
        out = self.attn_drop(self.softmax(scores.flatten(0, 1))) @ v
        return self.proj_drop(self.proj(out.transpose(1, 2).flatten(2)))
