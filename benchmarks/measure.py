"""How the benchmarks and the experiments time a model, name the machine and print a table."""

import argparse
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from timm.optim import create_optimizer_v2


def make_parser(doc: str, *paths: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in paths:
        parser.add_argument(name, type=Path)
    return parser


def markdown(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    first, *others = (f"| {' | '.join(map(str, cells))} |" for cells in [header, *rows])
    return "\n".join([first, "|---" * len(header) + "|", *others, ""])


def make_step(model: Any, images: torch.Tensor, opt: str | None, dtype: str = "float32") -> Callable[[], None]:
    """A forward pass, or with the name of one of timm's optimisers a step of training, as train.py does it."""
    device = images.device
    optimiser = create_optimizer_v2(model, opt, lr=1e-5) if opt else None
    labels = torch.zeros(len(images), dtype=torch.long, device=device)
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == "float16")
    autocast = {"enabled": False} if dtype == "float32" else {"dtype": getattr(torch, dtype)}
    model.train(bool(opt))

    def step() -> None:
        torch.compiler.cudagraph_mark_step_begin()
        with torch.inference_mode(not opt), torch.autocast(device.type, **autocast):
            logits = model(images)
        if optimiser:
            scaler.scale(torch.nn.functional.cross_entropy(logits.float(), labels)).backward()
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad()
        torch.ones(1, device=device).item()  # waits until the device has done its work

    return step


def seconds(steps: dict[Any, Callable[[], object]], rounds: int, warm_up: int = 3) -> dict[Any, list[float]]:
    """The time of each step in each round. The order rotates, so that a drift in the machine's speed hits all alike.

    Recording a CUDA graph needs three rounds of warm-up.
    """
    names = list(steps)
    times: dict[Any, list[float]] = {name: [] for name in names}
    for turn in range(-warm_up, rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            start = time.perf_counter()
            steps[name]()
            if turn >= 0:
                times[name].append(time.perf_counter() - start)
    return times


def ratio(first: list[float], second: list[float]) -> list[float]:
    """The lower quartile, the median and the upper quartile of the rounds."""
    return statistics.quantiles([a / b for a, b in zip(first, second, strict=True)], method="inclusive")


def processor(device: str) -> str:
    """Virtual machines give many processors one name, so the numbers are added."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    found = re.search(r"cpu family\s*: (.*)\nmodel\s*: (.*)\nmodel name\s*: (.*)", info)
    return f"{found[3]} (family {found[1]}, model {found[2]})" if found else platform.processor()
