"""CBAM, with which the Refined Transformer refines a map before it clusters it (the paper's equation 2)."""

import torch
from torch import Tensor, nn


class CBAM(nn.Module):
    """Scales a map (B, H, W, dim) by a gate on its channels, then by one on its positions.

    timm's `CbamModule` has a BatchNorm that the equation lacks.
    """

    def __init__(self, dim: int, device: torch.device | str | None = None, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        hidden = max(1, dim // 16)
        self.fc1 = nn.Linear(dim, hidden, bias=False, device=device, dtype=dtype)
        self.act = nn.ReLU()
        self.fc2 = nn.Linear(hidden, dim, bias=False, device=device, dtype=dtype)
        self.channel_gate = nn.Sigmoid()
        self.conv = nn.Conv2d(2, 1, kernel_size=7, padding=3, bias=False, device=device, dtype=dtype)
        self.spatial_gate = nn.Sigmoid()

    def forward(self, x: Tensor) -> Tensor:
        # amax, because adaptive max pooling has no deterministic backward on CUDA.
        # Not stack, which TorchScript fuses with the MLP into a graph that fails in inference mode once it has trained.
        pooled = torch.cat([x.mean((1, 2)), x.amax((1, 2))], dim=1).view(-1, 2, x.shape[3])  # (B, 2, C)
        channel_scores = self.fc2(self.act(self.fc1(pooled))).sum(1)  # (B, C)
        x = x * self.channel_gate(channel_scores)[:, None, None]
        pooled = torch.stack([x.mean(3), x.amax(3)], dim=3).permute(0, 3, 1, 2)  # channels last, for a faster backward
        return x * self.spatial_gate(self.conv(pooled)).permute(0, 2, 3, 1)
