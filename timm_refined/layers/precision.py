"""Arithmetic that has to stay in float32 or better, under autocast and in half-precision models."""

import torch
from torch import Tensor


def at_least_float32(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def precise_bmm(a: Tensor, b: Tensor) -> Tensor:
    """`torch.bmm` in the dtype of its operands, which autocast would lower."""
    if torch.jit.is_scripting():  # TorchScript takes only a literal device type
        with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
            product = torch.bmm(a, b)
    elif not a.is_meta and torch.is_autocast_enabled("cpu" if a.is_cpu else a.device.type):
        with torch.autocast(a.device.type, enabled=False):
            product = torch.bmm(a, b)
    else:
        product = torch.bmm(a, b)
    return product
