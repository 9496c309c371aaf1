"""When a form that is tuned for the CPU may stand in for the plain one."""

import torch
from torch import Tensor, nn

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")  # torch has no public list


def eager_on_cpu(x: Tensor) -> bool:
    """False for a tracer or compiler too, which should get one plain graph for every device."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing()) and isinstance(x, Tensor) and x.is_cpu


def hooked_inside(module: nn.Module) -> bool:
    """Whether a hook watches a submodule. It expects one call for each forward pass, with the whole batch."""
    if any(getattr(nn.modules.module, f"_global{kind}") for kind in _HOOKS):
        return True
    return any(getattr(inner, kind) for inner in module.modules() if inner is not module for kind in _HOOKS)
