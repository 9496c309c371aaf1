"""Tying a compiled or exported graph to one image size.

The number of clustering splits, and whether there is padding to hide, are Python branches on the image size. A
traced graph keeps the branches of its example, so at another size it could run and be wrong.
"""

import operator

import torch
from torch import Tensor, nn


def is_exporting() -> bool:
    """Whether `torch.export` or either ONNX exporter is tracing the model."""
    by_torch_export = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)  # the first from torch 2.7
    return by_torch_export() or torch.onnx.is_in_onnx_export()


@torch.fx.wrap  # FX keeps the branches, in such leaf functions, and needs no guard
def fix_size(x: Tensor) -> Tensor:
    if not torch.jit.is_scripting():  # TorchScript skips a branch only on this bare condition
        # This makes a symbolic size concrete, so torch.compile builds a graph for each size. Reasoning about all
        # sizes at once, through the nested divisions of windows and clusters, takes it many minutes.
        size = operator.index(x.shape[2]), operator.index(x.shape[3])
        if torch.jit.is_tracing() or torch.onnx.is_in_onnx_export():
            # ONNX has no assertion, but every runtime refuses to broadcast unequal sizes.
            x = x * torch.ones(size, dtype=x.dtype, device=x.device)
    return x


class ExportGuard(nn.Module):
    """Does nothing in eager mode or TorchScript. Elsewhere it fixes the height and width, and leaves the batch free."""

    def forward(self, x: Tensor) -> Tensor:
        return fix_size(x)
