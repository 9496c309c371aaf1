"""HLSA, WINter-ViT's hierarchical local-global attention. The purpose is the paper's; this form of it is ours."""

from collections.abc import Callable
from typing import Any

from timm.layers import get_device_dtype, register_notrace_function
from torch import Tensor, nn

from .attention import PlainAttention
from .groups import real_slots
from .windows import from_windows, order_unless_tiled, to_windows

SUMMARIES_PER_WINDOW = 4


@register_notrace_function
def hide_padding(scores: Tensor, real: Tensor | None) -> Tensor:
    return scores if real is None else scores.masked_fill(~real.unsqueeze(2), float("-inf"))


class HLSA(PlainAttention):
    """Pool each window into summaries, let all summaries of the image attend, and hand the results back."""

    def __init__(
        self, dim: int, num_heads: int, norm_layer: Callable[..., nn.Module] = nn.LayerNorm, **kwargs: Any
    ) -> None:
        super().__init__(dim, num_heads, **kwargs)
        placement = get_device_dtype(self)
        self.norm = norm_layer(dim, **placement)
        self.score = nn.Linear(dim, SUMMARIES_PER_WINDOW, **placement)
        self.pool = nn.Softmax(dim=1)

    def forward(self, x: Tensor, window_size: tuple[int, int]) -> Tensor:
        batch, height, width, channels = x.shape
        order = order_unless_tiled(x, window_size, (0, 0))
        # Local: every summary is a weighted mean of its window's real tokens.
        z = to_windows(self.norm(x), order, window_size)  # (B * windows, N, C)
        scores = self.score(z)  # (B * windows, N, 4)
        summaries = self.pool(hide_padding(scores, real_slots(x, order))).transpose(1, 2) @ z  # (B * windows, 4, C)
        # Global: attention among the summaries of one image.
        results = self.mix(summaries.reshape(batch, -1, channels)).reshape_as(summaries)
        # Back to local: a token takes its own window's results.
        return from_windows(scores.sigmoid() @ results, order, window_size, height, width)
