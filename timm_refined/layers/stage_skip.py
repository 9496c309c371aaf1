"""The shortcut that WINter-ViT takes around a stage. The skip is the paper's; this form of it is ours."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def shortcut(x: Tensor) -> Tensor:
    """(B, H, W, C) to (B, H/2, W/2, 2C) without parameters: the mean of each 2x2 block, twice."""
    x = F.pad(x, (0, 0, 0, x.shape[2] % 2, 0, x.shape[1] % 2))  # as PatchMerging does
    batch, height, width, channels = x.shape
    # Not avg_pool2d, whose backward pass is reported wrong for channels-last maps on Apple GPUs.
    # Two means, because one over both axes takes a CPU ten times as long. OpenVINO has no fast mean for six axes.
    x = x.reshape(batch, height // 2, 2, width, channels).mean(2)
    x = x.reshape(batch, height // 2, width // 2, 2, channels).mean(3)
    return torch.cat([x, x], dim=3)


class Shortcut(nn.Module):
    def __init__(self, dim: int | None = None, **placement: object) -> None:
        super().__init__()  # the arguments are for a replacement that has parameters

    def forward(self, x: Tensor) -> Tensor:
        return shortcut(x)
