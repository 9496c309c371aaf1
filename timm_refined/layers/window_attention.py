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

    def scale_queries(self, q: Tensor, k: Tensor, real: Tensor | None) -> Tensor:
        """Where EHSA comes in. Plain attention leaves the queries as they are."""
        return q

    def forward(self, x: Tensor, mask: Tensor | None = None, real: Tensor | None = None) -> Tensor:
        """Attend within each window of x (windows, N, C). `real` (windows, N) is False in the padding."""
        q, k, v = split_heads(self.qkv(x), self.num_heads)
        q = self.scale_queries(q, k, real)
        bias = add_shift_mask(self._get_rel_pos_bias(), mask, x)
        return self.proj_drop(self.proj(attend(q, k, v, bias, self.attn_drop.p if self.training else 0.0)))
