"""Time our models beside timm's Swin of the same size, and print a table. Run it on an idle machine.

    python benchmarks/speed.py --cases inference-8 --sizes 224 --modes eager

Without options it runs every case that the machine can, which takes hours on a small CPU. The models take turns
in each round. A cell holds Swin's time over the model's (the median of the rounds, then the quartiles), and the
peak memory of a process that built and ran that model alone, weights included.
"""

import argparse
import itertools
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

import timm
import torch
from timm.utils import ParseKwargs

import timm_refined  # noqa: F401
from timing import hardware, peak_memory, ratio, seconds, wait_for

FAMILIES = {
    "tiny": [
        "swin_tiny_patch4_window7_224",
        "swin_tiny_patch4_window7_224 fused",
        "refined_tiny",
        "winter_vit_tiny",
        "winter_vit_conv_tiny",
    ],
    "small": ["swin_small_patch4_window7_224", "swin_small_patch4_window7_224 fused", "refined_small"],
}
COMPILED = {"compiled": "default", "reduce-overhead": "reduce-overhead"}  # the second replays CUDA graphs


@dataclass(frozen=True)
class Case:
    device: str
    dtype: str
    mode: str
    size: int
    task: str  # such as inference-8 or training-8
    drop_path: float | None  # None leaves each model its default
    model_kwargs: dict = field(default_factory=dict)


def prepare(name: str, case: Case) -> Callable[[], None]:
    """One step of a model as `create_model` returns it: a forward pass, or forward, backward and AdamW."""
    torch.manual_seed(0)
    task, batch = case.task.split("-")
    training = task == "training"
    name, _, attention = name.partition(" ")
    model = timm.create_model(name, img_size=case.size, drop_path_rate=case.drop_path, **case.model_kwargs)
    model.to(case.device).train(training)
    if attention:
        for module in model.modules():
            if hasattr(module, "fused_attn"):
                module.fused_attn = attention == "fused"
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5) if training else None
    forward = model if case.mode == "eager" else torch.compile(model, dynamic=False, mode=COMPILED[case.mode])
    images = torch.randn(int(batch), 3, case.size, case.size, device=case.device)
    labels = torch.randint(1000, (int(batch),), device=case.device)

    scaler = torch.amp.GradScaler(images.device.type, enabled=case.dtype == "float16")  # as in train.py --amp
    autocast = {"enabled": False} if case.dtype == "float32" else {"dtype": getattr(torch, case.dtype)}

    def step() -> None:
        if case.mode == "reduce-overhead":
            torch.compiler.cudagraph_mark_step_begin()
        with torch.inference_mode(not training), torch.autocast(images.device.type, **autocast):
            logits = forward(images)
        if optimiser:
            scaler.scale(torch.nn.functional.cross_entropy(logits.float(), labels)).backward()
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad()
        wait_for(case.device)

    return step


def dtypes(device: str) -> list[str]:
    if device.startswith("cuda"):
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = (
            device == "cpu" and torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        )
    return ["float32", "bfloat16"] if native else ["float32"]


def row(names: list[str], case: Case, rounds: int, memory: bool) -> str:
    # A compiled model's peak would be the compiler's.
    peaks = [peak_memory(case.device, prepare, name, case) for name in names] if memory and case.mode == "eager" else []
    torch.compiler.reset()
    swin, *others = seconds({name: prepare(name, case) for name in names}, rounds).values()
    cells = [f"{1000 * statistics.median(swin):.1f} ms", *(ratio(swin, own) for own in others)]
    for index, peak in enumerate(peaks):
        cells[index] += f", {peak}"
    return f"| {case.device} {case.dtype} {case.mode} | {case.size} | {case.task} | {' | '.join(cells)} |"


def check(parser: argparse.ArgumentParser, rounds: int, cases: list[str]) -> None:
    if rounds < 2 or not all(re.fullmatch(r"(inference|training)-[1-9]\d*", task) for task in cases):
        parser.error("--rounds is at least 2, and a case is inference-BATCH or training-BATCH")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--family", choices=list(FAMILIES), default="tiny")
    parser.add_argument(
        "--models", nargs="+", help='the first is the reference; one may be "NAME fused" or "NAME unfused"'
    )
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "float16", "bfloat16"], help="half ones by autocast")
    parser.add_argument("--modes", nargs="+", choices=["eager", *COMPILED], default=["eager", "compiled"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[224, 512])
    parser.add_argument("--cases", nargs="+", default=["inference-1", "inference-8", "training-8"], help="TASK-BATCH")
    parser.add_argument("--drop-path", type=float, help="one rate for all models; Swin-T's default is 0.1, ours 0.2")
    parser.add_argument("--model-kwargs", nargs="+", default={}, action=ParseKwargs, help="as in train.py")
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--no-memory", action="store_true")
    args = parser.parse_args()
    check(parser, args.rounds, args.cases)
    names = args.models or FAMILIES[args.family]
    print(f"{hardware()}\n\n| Setting | Pixels | Case | {' | '.join(names)} |\n|{'---|' * (3 + len(names))}")
    for device in args.devices:
        for settings in itertools.product(args.dtypes or dtypes(device), args.modes, args.sizes, args.cases):
            print(
                row(names, Case(device, *settings, args.drop_path, args.model_kwargs), args.rounds, not args.no_memory),
                flush=True,
            )


if __name__ == "__main__":
    main()
