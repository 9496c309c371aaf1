"""What the experiments share: a model's size and cost, a run of timm's train.py, and the benchmarks' helpers."""

import csv
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import torch
import yaml
from PIL import Image
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from timm_refined.tools.images import open_image
from timm_refined.tools.photos.folders import find_images

sys.path.append(str(Path(__file__).resolve().parents[1] / "benchmarks"))
from measure import make_parser, make_step, markdown, processor, ratio, seconds  # noqa: F401

SWIN = "swin_tiny_patch4_window7_224"


def parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def gmacs(model: nn.Module, shape: tuple[int, int, int]) -> float:
    """Billions of multiply-adds in the matrix products and convolutions for one image."""
    # The counter takes fused attention on a CPU for free. The math backend shows it the matrix products.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as count:
        model.eval()(torch.zeros(1, *shape))
    return count.get_total_flops() / 2e9


def spread_photos(folder: Path, count: int = 20) -> list[Image.Image]:
    paths = find_images([folder], print)
    return [open_image(path) for path in paths[:: max(1, len(paths) // count)][:count]]


def add_training_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--seeds", nargs="+", type=int, help="default: 0 1")
    add("--device", default="cpu")
    add("--workers", type=int, default=0, help="processes that load photos; a GPU needs several")
    add("--bfloat16", action="store_true", help="train in mixed precision, which is faster where the device has it")
    add("--compile", action="store_true", help="train with torch.compile")
    add("--results", type=Path, metavar="CSV", help="default: results.csv in the output folder")


def train(args: Namespace, name: str, config: dict, command: list | None = None) -> list[dict[str, float]]:
    """Train into args.out / name, from where an earlier run stopped. Returns the figures of each validated epoch.

    The `command` takes the config as its last argument. By default it is train.py itself.
    """
    folder, log, config_file = args.out / name, args.out / f"{name}.log", args.out / f"{name}.yaml"
    config = config | {"output": str(args.out), "experiment": name, "device": args.device, "workers": args.workers}
    config |= {"amp": args.bfloat16, "amp_dtype": "bfloat16"}
    if args.compile:  # a last batch of another size would be compiled anew
        config |= {"torchcompile": "inductor", "validation_batch_size": 50}
    if args.compile and args.device.startswith("cuda"):  # narrow models would wait on launches
        config["torchcompile_mode"] = "reduce-overhead"
    if (folder / "last.pth.tar").exists():
        config["resume"] = str(folder / "last.pth.tar")
    config_file.write_text(yaml.safe_dump(config))
    print(f"Training into {folder}", file=sys.stderr)
    with log.open("a") as file:
        command = command or [sys.executable, args.train_py, "-c"]
        if subprocess.run([*command, config_file], stdout=file, stderr=file).returncode:
            sys.exit(f"train.py failed; see {log}")
    # After a stop, train.py writes the header again, and may repeat an epoch. After Ctrl-C it ends with success.
    rows = csv.DictReader(
        (folder / "summary.csv").read_text().splitlines() if (folder / "summary.csv").exists() else []
    )
    epochs = {row["epoch"]: row for row in rows if row["epoch"] != "epoch"}
    if str(config["epochs"] - 1) not in epochs:
        sys.exit(f"{name} was stopped; the same command goes on")
    return [{key: float(value) for key, value in row.items()} for row in epochs.values()]
