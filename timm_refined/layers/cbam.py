"""CBAM, with which the Refined Transformer refines a map before it clusters it (the paper's equation 2)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .eager import inference_on_cpu, untouched

_CONV = "2, 1, kernel_size=(7, 7), stride=(1, 1), padding=(3, 3), bias=False"  # every setting, as torch prints them


class CBAM(nn.Module):
    """A gate on channels, then one on positions. timm's `CbamModule` has a BatchNorm that the equation lacks."""

    def __init__(self, dim: int, device: torch.device | str | None = None, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        hidden = max(1, dim // 16)
        self.fc1 = nn.Linear(dim, hidden, bias=False, device=device, dtype=dtype)
        self.act = nn.ReLU()
        self.fc2 = nn.Linear(hidden, dim, bias=False, device=device, dtype=dtype)
        self.channel_gate = nn.Sigmoid()
        self.conv = nn.Conv2d(2, 1, kernel_size=7, padding=3, bias=False, device=device, dtype=dtype)
        self.spatial_gate = nn.Sigmoid()

    def _convolve(self, pooled: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only on this bare condition)
            # Setting up oneDNN's convolution takes longer than one product with the 98 shifted maps.
            if inference_on_cpu(pooled) and untouched(self.conv, nn.Conv2d) and self.conv.extra_repr() == _CONV:
                batch, _, height, width = pooled.shape
                shifted = F.pad(pooled, (3, 3, 3, 3)).unfold(2, height, 1).unfold(3, width, 1)
                out = self.conv.weight.flatten(1) @ shifted.reshape(batch, 98, height * width)
                return out.view(batch, 1, height, width)
        return self.conv(pooled)

    def forward(self, x: Tensor) -> Tensor:
        # amax, because adaptive max pooling has no deterministic backward on CUDA.
        pooled = torch.stack([x.mean((1, 2)), x.amax((1, 2))], dim=1)  # (B, 2, C)
        x = x * self.channel_gate(self.fc2(self.act(self.fc1(pooled))).sum(1))[:, None, None]
        pooled = torch.stack([x.mean(3), x.amax(3)], dim=1)  # (B, 2, H, W)
        return x * self.spatial_gate(self._convolve(pooled)).permute(0, 2, 3, 1)
