"""Swin's window attention, on the fused kernel wherever that is faster."""

import torch
from timm.layers import register_notrace_function
from timm.models.swin_transformer import WindowAttention
from torch import Tensor

from .attention import attend, kernel_is_slow, query_key_products, split_heads
from .eager import eager_on_cpu, inference_on_cpu
from .linear import linear


@register_notrace_function
def add_shift_mask(bias: Tensor, mask: Tensor | None, windows: Tensor) -> Tensor:
    """The position bias (1, heads, N, N) plus the mask (windows of one image, N, N), for all windows of a batch."""
    if mask is None:
        return bias
    mask = mask.to(bias.dtype)[None, :, None].expand(windows.shape[0] // mask.shape[0], -1, -1, -1, -1)
    return (bias + mask).flatten(0, 1)


def may_form_scores(q: Tensor) -> bool:
    """On a CPU in eager mode, unless the products would be in float16, where they can overflow."""
    return kernel_is_slow(q) or (eager_on_cpu(q) and q.element_size() >= 4 and not torch.is_autocast_enabled("cpu"))


class FusedWindowAttention(WindowAttention):
    """timm's `WindowAttention` in its fastest form, whatever timm's global setting for fused attention is."""

    def fused(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        bias = add_shift_mask(self._get_rel_pos_bias(), mask, q)
        return attend(q, k, v, bias, self.attn_drop.p if self.training else 0.0)

    def from_products(self, products: Tensor, factor: Tensor | float, v: Tensor, mask: Tensor | None) -> Tensor:
        """softmax(factor * products + bias + mask) V with the heads joined again. May overwrite the products."""
        by_image = (-1, 1 if mask is None else len(mask))  # so that the mask broadcasts over the batch
        products, bias = products.unflatten(0, by_image), self._get_rel_pos_bias().type_as(products)
        out = products if inference_on_cpu(products) else None  # in place, the scores stay in cache
        if isinstance(factor, Tensor):
            scores = torch.addcmul(bias, products, factor.type_as(products).unflatten(0, by_image), out=out)
        else:
            scores = torch.add(bias, products, alpha=factor, out=out)
        if mask is not None:
            scores += mask.type_as(scores)[:, None]  # the sum of bias and mask would be as large as an image's scores
        weights = torch.softmax(scores, -1, out=out).flatten(0, 1)
        return (self.attn_drop(weights) @ v).transpose(1, 2).flatten(2)

    def _trains_bias(self) -> bool:
        """For eager mode only: under FX a parameter is a proxy, on which nothing can branch."""
        return torch.is_grad_enabled() and self.relative_position_bias_table.requires_grad

    def mix(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, real: Tensor | None) -> Tensor:
        """Where EHSA comes in."""
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only on this bare condition)
            # The CPU's kernel has no gradient for a bias. What torch runs in its place is a sixth slower than this.
            if kernel_is_slow(q) or (may_form_scores(q) and self._trains_bias()):
                return self.from_products(query_key_products(q, k), self.scale, v, mask)
        return self.fused(q, k, v, mask)

    def forward(self, x: Tensor, mask: Tensor | None = None, real: Tensor | None = None) -> Tensor:
        """Attend within each window of x (windows, N, C). `real` (windows, N) is False in the padding."""
        qkv = self.qkv(x) if torch.jit.is_scripting() else linear(self.qkv, x)
        q, k, v = split_heads(qkv, self.num_heads)
        out = self.mix(q, k, v, mask, real)
        return self.proj_drop(self.proj(out) if torch.jit.is_scripting() else linear(self.proj, out))
