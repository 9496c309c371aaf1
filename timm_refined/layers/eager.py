"""When a form that is tuned for the CPU may stand in for the plain one."""

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual
from torch.nn.modules import module as every


def eager_on_cpu(x: Tensor) -> bool:
    """False for a tracer, compiler or `torch.func` too, which should get one plain graph for every device."""
    if torch.compiler.is_compiling() or type(x) is not Tensor or not x.is_cpu:
        return False
    return not (torch.jit.is_tracing() or torch._C._are_functorch_transforms_active())


def inference_on_cpu(x: Tensor) -> bool:
    """Whether no derivative is taken either, so that a form may write into tensors of its own."""
    return eager_on_cpu(x) and not torch.is_grad_enabled() and unpack_dual(x).tangent is None


def hooked(module: nn.Module) -> bool:
    """Whether a hook watches this module. torch has no public way to ask."""
    return bool(
        (module._forward_hooks or every._global_forward_hooks)
        or (module._forward_pre_hooks or every._global_forward_pre_hooks)
        or (module._backward_hooks or every._global_backward_hooks)
        or (module._backward_pre_hooks or every._global_backward_pre_hooks)
    )


def hooked_inside(module: nn.Module) -> bool:
    """Whether a hook watches a submodule. It expects one call for each forward pass, with the whole batch."""
    return any(hooked(inner) for inner in module.modules() if inner is not module)


def untouched(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether a call would run the `forward` of that class and no more: no adapter, quantiser, offloader or hook."""
    return type(module) is kind and "forward" not in vars(module) and not hooked(module)
