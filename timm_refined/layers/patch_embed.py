"""The patch embedding: checks the input, and pads it to whole patches."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import PatchEmbed, register_notrace_function
from torch import Tensor

from .eager import eager_on_cpu
from .export_guard import ExportGuard


@register_notrace_function
def check_images(x: Tensor, channels: int, size: tuple[int, int], strict: bool) -> Tensor:
    if x.dim() != 4 or x.shape[1] != channels or x.shape[2] < 32 or x.shape[3] < 32:
        raise ValueError(
            f"Expected images of shape (batch, {channels}, height >= 32, width >= 32), got {list(x.shape)}."
        )
    if strict and (x.shape[2] != size[0] or x.shape[3] != size[1]):
        raise ValueError(
            f"With strict_img_size, expected images of shape (batch, {channels}, {size[0]}, {size[1]}), "
            f"got {list(x.shape)}."
        )
    return x


class CheckedPatchEmbed(PatchEmbed):
    """timm's `PatchEmbed` with `dynamic_img_pad`, NHWC output, and errors that name the shape they expect."""

    def __init__(self, *, in_chans: int = 3, **kwargs: Any) -> None:
        super().__init__(in_chans=in_chans, dynamic_img_pad=True, **kwargs)
        self.in_chans = in_chans
        self.exported_for_one_height_and_width = ExportGuard()  # runtimes put this name in their error

    def forward(self, x: Tensor) -> Tensor:
        x = check_images(x, self.in_chans, self.img_size, self.strict_img_size)
        x = self.exported_for_one_height_and_width(x)
        rows, columns = self.patch_size
        x = F.pad(x, (0, (columns - x.shape[3] % columns) % columns, 0, (rows - x.shape[2] % rows) % rows))
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only on this bare condition)
            if eager_on_cpu(x):  # the convolution then writes NHWC, and transposing 3 channels is cheaper than 96
                x = x.contiguous(memory_format=torch.channels_last)
        return self.norm(self.proj(x).permute(0, 2, 3, 1))
