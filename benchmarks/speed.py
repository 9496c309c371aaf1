"""Time our models beside timm's Swin of the same size, and print a table. Run it on an idle machine.

    python benchmarks/speed.py --cases inference-8 --sizes 224 --modes eager

Without options it runs every case that the machine can, which takes hours on a small CPU. The models take turns
in each round. A cell holds Swin's time over the model's (the median of the rounds, then the quartiles), and the
peak memory of a process that built and ran that model alone, weights included.
"""

import argparse
import itertools
import multiprocessing
import platform
import re
import resource
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
from timm.models.swin_transformer import WindowAttention

import timm_refined

FAMILIES = {
    "tiny": ["swin_tiny_patch4_window7_224", "swin_tiny_patch4_window7_224 fused", "refined_tiny", "winter_vit_tiny"],
    "small": ["swin_small_patch4_window7_224", "swin_small_patch4_window7_224 fused", "refined_small"],
}


@dataclass(frozen=True)
class Case:
    device: str
    dtype: str
    mode: str
    size: int
    task: str  # such as inference-8 or training-8
    drop_path: float | None  # None leaves each model its default


def prepare(name: str, case: Case) -> Callable[[], None]:
    """One step of a model as `create_model` returns it: a forward pass, or forward, backward and AdamW."""
    torch.manual_seed(0)
    task, batch = case.task.split("-")
    training = task == "training"
    model = timm.create_model(name.removesuffix(" fused"), img_size=case.size, drop_path_rate=case.drop_path)
    model.to(case.device).train(training)
    if name.endswith(" fused"):
        for module in model.modules():
            if isinstance(module, WindowAttention):
                module.fused_attn = True
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5) if training else None
    forward = torch.compile(model, dynamic=False) if case.mode == "compiled" else model
    images = torch.randn(int(batch), 3, case.size, case.size, device=case.device)
    labels = torch.randint(1000, (int(batch),), device=case.device)

    def step() -> None:
        with torch.inference_mode(not training), torch.autocast(case.device, torch.bfloat16, case.dtype == "bfloat16"):
            logits = forward(images)
        if optimiser:
            torch.nn.functional.cross_entropy(logits.float(), labels).backward()
            optimiser.step()
            optimiser.zero_grad()
        if case.device == "cuda":
            torch.cuda.synchronize()

    return step


def seconds(names: list[str], case: Case, rounds: int) -> dict[str, list[float]]:
    torch.compiler.reset()
    steps = {name: prepare(name, case) for name in names}
    times: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(-2, rounds):  # two rounds warm up
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            start = time.perf_counter()
            steps[name]()
            if turn >= 0:
                times[name].append(time.perf_counter() - start)
    return times


def _resident_peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def peak_bytes(name: str, case: Case) -> int:
    """Runs in a fresh process. The second step is the first that starts with the optimiser's state."""
    before = _resident_peak()
    step = prepare(name, case)
    step()
    step()
    return torch.cuda.max_memory_allocated() if case.device == "cuda" else _resident_peak() - before


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cpu = f"{model[1] if model else platform.processor()} ({torch.backends.cpu.get_cpu_capability()})"
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    versions = f"torch {torch.__version__}, timm {timm.__version__}, timm_refined {timm_refined.__version__}"
    return f"{cpu}, {torch.get_num_threads()} threads{gpu}; {versions}"


def dtypes(device: str) -> list[str]:
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return ["float32", "bfloat16"] if native else ["float32"]


def row(names: list[str], case: Case, rounds: int, memory: bool) -> str:
    peaks = []
    if memory and case.mode == "eager":  # otherwise the peak is the compiler's
        # A fork server's children start small; a child of this process would inherit its peak.
        with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
            peaks = [pool.apply(peak_bytes, (name, case)) for name in names]
    times = seconds(names, case, rounds)
    cells = [f"{1000 * statistics.median(times[names[0]]):.0f} ms"]
    for name in names[1:]:
        ratios = [swin / own for swin, own in zip(times[names[0]], times[name], strict=True)]
        low, median, high = statistics.quantiles(ratios, method="inclusive")
        cells.append(f"{median:.2f} ({low:.2f}-{high:.2f})")
    for index, peak in enumerate(peaks):
        cells[index] += f", {peak / 1e6:.0f} MB"
    return f"| {case.device} {case.dtype} {case.mode} | {case.size} | {case.task} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--family", choices=list(FAMILIES), default="tiny")
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "bfloat16"], help="bfloat16 is by autocast")
    parser.add_argument("--modes", nargs="+", choices=["eager", "compiled"], default=["eager", "compiled"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[224, 512])
    parser.add_argument("--cases", nargs="+", default=["inference-1", "inference-8", "training-8"], help="TASK-BATCH")
    parser.add_argument("--drop-path", type=float, help="one rate for all models; Swin-T's default is 0.1, ours 0.2")
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--no-memory", action="store_true")
    args = parser.parse_args()
    if args.rounds < 2 or not all(re.fullmatch(r"(inference|training)-[1-9]\d*", task) for task in args.cases):
        parser.error("--rounds is at least 2, and a case is inference-BATCH or training-BATCH")
    multiprocessing.set_forkserver_preload(["timm_refined"])
    names = FAMILIES[args.family]
    print(f"{hardware()}\n\n| Setting | Pixels | Case | {' | '.join(names)} |\n|{'---|' * (3 + len(names))}")
    for device in args.devices:
        for settings in itertools.product(args.dtypes or dtypes(device), args.modes, args.sizes, args.cases):
            print(row(names, Case(device, *settings, args.drop_path), args.rounds, not args.no_memory), flush=True)


if __name__ == "__main__":
    main()
