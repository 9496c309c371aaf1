"""EHSA, WINter-ViT's efficient head attention.

The paper gates each head's scores A = Q K^T / sqrt(d) and normalises them with a one-group GroupNorm. Softmax
cancels the mean that the norm subtracts, so what remains is one temperature per window and head. That needs only
the first two moments of A, and can leave the attention itself to the fused kernel.
"""

from typing import Any

import torch
from torch import Tensor, nn

from .attention import query_key_products
from .precision import at_least_float32, precise_bmm
from .window_attention import FusedWindowAttention, may_form_scores


@torch.fx.wrap  # timm's list of leaves reaches only files that define a `forward`
def score_moments(q: Tensor, k: Tensor, real: Tensor | None) -> tuple[Tensor, Tensor]:
    """The means of A and of A^2 over real queries and keys, each (windows, heads), without forming A."""
    heads, slots, depth = q.shape[1], q.shape[2], q.shape[3]
    q, k = at_least_float32(q), at_least_float32(k)
    if real is None:
        count = q.new_ones(1) * slots
    else:
        count = real.sum(1, keepdim=True).to(q.dtype)
        keep = real[:, None, :, None].to(q.dtype)
        q, k = q * keep, k * keep
    q, k = q.flatten(0, 1), k.flatten(0, 1)  # (windows * heads, N, d)
    total = (q.sum(1) * k.sum(1)).sum(1)
    total_square = (precise_bmm(q.transpose(1, 2), q) * precise_bmm(k.transpose(1, 2), k)).flatten(1).sum(1)
    pairs = count * count
    return total.view(-1, heads) / (pairs * depth**0.5), total_square.view(-1, heads) / (pairs * depth)


def gated_variance(gate: Tensor, mean: Tensor, mean_square: Tensor) -> Tensor:
    """The variance of gate * A over all heads of a window: (windows, 1)."""
    variance = (gate * gate * mean_square).mean(1, keepdim=True) - (gate * mean).mean(1, keepdim=True) ** 2
    return variance.clamp(min=0.0)  # rounding takes the difference below zero where A is constant


class EHSA(FusedWindowAttention):
    """Window attention whose heads are gated by their mean score. Takes the arguments of timm's `WindowAttention`."""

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
        variance = gated_variance(gate, mean, mean_square)
        return self.temperature(self.norm_weight * gate * torch.rsqrt(variance + self.eps))

    def _forming_scores(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, real: Tensor | None) -> Tensor:
        """The same attention with A formed. On a CPU the products in `score_moments` cost more than fusing saves,
        and with gradients the kernel forms A anyway: a training step of the model is a sixth faster in this form.
        """
        products = query_key_products(q, k)  # A without its scale
        seen = at_least_float32(products)
        seen = seen if real is None else seen * (real[:, None, :, None] & real[:, None, None, :])
        count = q.shape[2] if real is None else real.sum(1, keepdim=True).to(seen.dtype)
        root_mean_square = torch.linalg.vector_norm(seen, dim=(2, 3)) * (self.scale / count)
        temperature = self.temperature_of(seen.sum((2, 3)) * (self.scale / count**2), root_mean_square**2)
        del seen  # with padding or in bfloat16 it is a copy, as large as the scores
        return self.from_products(products, (temperature * self.scale)[:, :, None, None], v, mask)

    def mix(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, real: Tensor | None) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only on this bare condition)
            if may_form_scores(q):
                return self._forming_scores(q, k, v, mask, real)
        mean, mean_square = score_moments(q, k, real)
        return self.fused(q * self.temperature_of(mean, mean_square).type_as(q)[:, :, None, None], k, v, mask)
