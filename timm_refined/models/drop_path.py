"""Stochastic depth that does not compute what it drops."""

from collections.abc import Callable

import torch
from timm.layers import DropPath
from torch import Tensor, nn

from ..layers.eager import eager_on_cpu, hooked_inside


def add_branch(block: nn.Module, x: Tensor, branch: Callable[[Tensor], Tensor], drop_path: nn.Module) -> Tensor:
    """`x + drop_path(branch(x))` for a branch of the block. For training on a CPU, only kept images take the branch.

    The draw is timm's own, so a seed drops the same images either way. A GPU would have to wait to learn the draw.
    """
    if not (drop_path.training and type(drop_path) is DropPath and eager_on_cpu(x)) or hooked_inside(block):
        return x + drop_path(branch(x))
    factor = drop_path(x.new_ones(len(x), 1, 1, 1))
    kept = factor.flatten().nonzero().flatten()
    if len(kept) == 0:  # the parameters still need their gradient of zeros, for DDP and the optimiser's state
        return x + factor * branch(x)
    scale = factor.max().item()
    if len(kept) == len(x):
        return torch.add(x, branch(x), alpha=scale)
    return x.index_add(0, kept, branch(x.index_select(0, kept)).type_as(x), alpha=scale)
