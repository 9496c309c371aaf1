"""HLSA, WINter-ViT's hierarchical local-to-global spatial attention. Its purpose is the paper's, this form ours."""

from typing import Any

from timm.layers import get_device_dtype
from torch import Tensor, nn

from . import groups, windows
from .attention import PlainAttention
from .checks import Builder, check_count


class HLSA(PlainAttention):
    """Pool each window into summaries, let all summaries of the image attend, and hand the results back.

    Maps (B, H, W, dim) to what should be added to it, and has its own norm. The other arguments are `PlainAttention`'s.
    """

    def __init__(
        self,
        dim: int,
        num_heads: int,
        norm_layer: Builder = nn.LayerNorm,
        summaries: int = 4,
        **kwargs: Any,
    ) -> None:
        super().__init__(dim, num_heads, **kwargs)
        placement = get_device_dtype(self)
        self.norm = norm_layer(dim, **placement)
        self.score = nn.Linear(dim, check_count("summaries", summaries), **placement)
        self.pool = nn.Softmax(dim=1)

    def forward(self, x: Tensor, window_size: tuple[int, int] = (7, 7)) -> Tensor:
        batch, height, width, channels = x.shape
        order = windows.order_unless_tiled(x, window_size, (0, 0))
        # Local: every summary is a weighted mean of its window's real tokens.
        z = windows.to_windows(self.norm(x), order, window_size)  # (B * windows, N, C)
        scores = self.score(z)  # (B * windows, N, summaries)
        rows = groups.hide(scores, groups.real_slots(x, order), 1).transpose(1, 2)  # the last axis is softmax's fastest
        weights = self.pool(rows.flatten(0, 1)).view_as(rows)  # (B * windows, summaries, N)
        summaries = weights @ z
        # Global: attention among the summaries of one image.
        results = self.mix(summaries.reshape(batch, -1, channels)).reshape_as(summaries)
        # Back to local: a token takes its own window's results.
        return windows.from_windows(scores.sigmoid() @ results, order, window_size, height, width)
