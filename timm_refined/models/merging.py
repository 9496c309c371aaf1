"""Swin's patch merging, without its copy of a map that needs no padding, and on our `linear`."""

import torch
import torch.nn.functional as F
from timm.layers import register_notrace_function
from timm.models.swin_transformer import PatchMerging
from torch import Tensor

from ..layers.linear import linear
from .take_over import take_over


@register_notrace_function
def pad_to_even(x: Tensor) -> Tensor:
    below, right = x.shape[1] % 2, x.shape[2] % 2
    return x if below == 0 and right == 0 else F.pad(x, (0, 0, 0, right, 0, below))


class LeanPatchMerging(PatchMerging):
    def __init__(self, merging: PatchMerging) -> None:
        take_over(self, merging)

    def forward(self, x: Tensor) -> Tensor:
        x = pad_to_even(x)
        batch, height, width, channels = x.shape
        x = self.norm(x.reshape(batch, height // 2, 2, width // 2, 2, channels).permute(0, 1, 3, 4, 2, 5).flatten(3))
        return self.reduction(x) if torch.jit.is_scripting() else linear(self.reduction, x)
