"""What the benchmarks share: taking turns, the ratio of two models' times, peak memory and the machine's name."""

import multiprocessing
import platform
import re
import resource
import statistics
import sys
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import timm
import torch

import timm_refined


def seconds(steps: dict[Any, Callable[[], object]], rounds: int) -> dict[Hashable, list[float]]:
    """The time of each step in each round. The order rotates, so that a drift in the machine's speed hits all alike."""
    names = list(steps)
    times: dict[Hashable, list[float]] = {name: [] for name in names}
    for turn in range(-3, rounds):  # three rounds warm up, which recording a CUDA graph needs
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            start = time.perf_counter()
            steps[name]()
            if turn >= 0:
                times[name].append(time.perf_counter() - start)
    return times


def ratio(reference: list[float], own: list[float]) -> str:
    """The reference's time over the model's: the median of the rounds, then the quartiles."""
    low, median, high = statistics.quantiles([a / b for a, b in zip(reference, own, strict=True)], method="inclusive")
    return f"{median:.2f} ({low:.2f}-{high:.2f})"


def _resident_peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _peak(device: str, prepare: Callable[..., Callable[[], object]], *args: Any) -> int:
    before = _resident_peak()
    step = prepare(*args)
    step()
    step()  # the first that starts with the optimiser's state
    if device.startswith("cuda"):
        return torch.cuda.max_memory_allocated(device)
    return torch.mps.driver_allocated_memory() if device.startswith("mps") else _resident_peak() - before


def peak_memory(device: str, prepare: Callable[..., Callable[[], object]], *args: Any) -> str:
    """What a fresh process needs on a device to prepare a step and run it, beyond its imports."""
    # A fork server's children start small; a child of this process would inherit its peak.
    multiprocessing.set_forkserver_preload(["timm_refined"])
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return f"{pool.apply(_peak, (device, prepare, *args)) / 1e6:.0f} MB"


def wait_for(device: str) -> None:
    """Until the device has done the work that it was given."""
    if (kind := torch.device(device).type) != "cpu":
        getattr(torch, kind).synchronize(*[device] * (kind != "mps"))


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cpu = f"{model[1] if model else platform.processor()} ({torch.backends.cpu.get_cpu_capability()})"
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    versions = f"torch {torch.__version__}, timm {timm.__version__}, timm_refined {timm_refined.__version__}"
    return f"{cpu}, {torch.get_num_threads()} threads{gpu}; {versions}"
