"""Swin's window attention, always fused."""

from timm.layers import register_notrace_function
from timm.models.swin_transformer import WindowAttention
from torch import Tensor

from .attention import attend, split_heads


@register_notrace_function
def add_shift_mask(bias: Tensor, mask: Tensor | None, windows: Tensor) -> Tensor:
    """The position bias (1, heads, N, N) plus the mask (windows of one image, N, N), for all windows of a batch."""
    if mask is None:
        return bias
    mask = mask.to(bias.dtype)[None, :, None].expand(windows.shape[0] // mask.shape[0], -1, -1, -1, -1)
    return (bias + mask).flatten(0, 1)


class FusedWindowAttention(WindowAttention):
    """timm's `WindowAttention` on `scaled_dot_product_attention`, whatever timm's global setting is."""

    def fused(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        bias = add_shift_mask(self._get_rel_pos_bias(), mask, q)
        return attend(q, k, v, bias, self.attn_drop.p if self.training else 0.0)

    def mix(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, real: Tensor | None) -> Tensor:
        """Where EHSA comes in."""
        return self.fused(q, k, v, mask)

    def forward(self, x: Tensor, mask: Tensor | None = None, real: Tensor | None = None) -> Tensor:
        """Attend within each window of x (windows, N, C). `real` (windows, N) is False in the padding."""
        q, k, v = split_heads(self.qkv(x), self.num_heads)
        return self.proj_drop(self.proj(self.mix(q, k, v, mask, real)))
