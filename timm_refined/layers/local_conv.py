"""A convolution over neighbouring tokens. Neither paper has it: it is ours."""

import torch
from torch import Tensor, nn

from .checks import Builder


class LocalConv(nn.Module):
    """Maps (B, H, W, dim) to what should be added to it: a norm, and a depth-wise 3x3 convolution."""

    def __init__(
        self,
        dim: int,
        norm_layer: Builder = nn.LayerNorm,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.norm = norm_layer(dim, device=device, dtype=dtype)
        self.conv = nn.Conv2d(dim, dim, kernel_size=3, padding=1, groups=dim, device=device, dtype=dtype)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x).permute(0, 3, 1, 2)  # (B, C, H, W), still with the channels last in memory
        return self.conv(x).permute(0, 2, 3, 1)
