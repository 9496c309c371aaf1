"""The size and cost of a model."""

import platform
import re
import statistics
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


def parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def gmacs(model: nn.Module, shape: tuple[int, int, int]) -> float:
    """Billions of multiply-adds in the matrix products and convolutions for one image."""
    # The counter takes fused attention on a CPU for free. The math backend shows it the matrix products.
    in_place = {torch.ops.aten.baddbmm_: lambda out, a, *_, **__: 2 * out.numel() * a[2]}  # the clustering's
    with (
        torch.no_grad(),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False, custom_mapping=in_place) as count,
    ):
        model.eval()(torch.zeros(1, *shape))
    return count.get_total_flops() / 2e9


def step_time_ratio(model: nn.Module, reference: nn.Module, shape: tuple[int, ...], rounds: int = 30) -> float:
    """The time of a training step over the reference's. They take turns, since a machine's speed drifts over a run.

    It is taken on the CPU wherever a run trained, so that the times in one table are of one kind.
    """
    images = torch.randn(shape)
    optimisers = {each: torch.optim.AdamW(each.train().parameters()) for each in (model, reference)}

    def step(network: nn.Module) -> float:
        start = time.process_time()
        optimisers[network].zero_grad()
        loss = network(images).square().mean()
        loss.backward()
        optimisers[network].step()
        return time.process_time() - start

    return statistics.median([step(model) / step(reference) for _ in range(2 + rounds)][2:])


def processor(device: str) -> str:
    """What a run trained on. Virtual machines give many processors one name, so the numbers are added."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    found = re.search(r"cpu family\s*: (.*)\nmodel\s*: (.*)\nmodel name\s*: (.*)", info)
    return f"{found[3]} (family {found[1]}, model {found[2]})" if found else platform.processor()
