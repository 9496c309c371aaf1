"""What `recipe` has chosen, in words, and the commands to run next."""

import math
from pathlib import Path
from typing import Any

import torch

from ...tools.shell import import_flags, shell_line, train_words
from .choices import Kind
from .data import Data


def train_command(kind: Kind, run: dict[str, Any], out: Path | None) -> str:
    """For this machine. Where it has too few GPUs for the images of a step, gradients are summed over batches."""
    batches = (kind.images_a_step or run["batch_size"]) // run["batch_size"]
    gpus = math.gcd(batches, torch.cuda.device_count() or 1)
    words = [*train_words(run["model"], gpus), out or "THIS_FILE"]
    if batches > gpus:
        words += ["--grad-accum-steps", batches // gpus]
    if "data_dir" not in run:
        words += ["--data-dir", "PHOTOS"] + ([] if "num_classes" in run else ["--num-classes", "N"])
    return shell_line(words)


def _crops(run: dict[str, Any]) -> str:
    smallest = run.get("scale", [0.08])[0]
    if smallest < 1:
        return f"training sees random parts of each photo, from {smallest:.0%} of its area to all of it"
    if smallest > 1:
        return "none; training sees each photo whole, at times shrunk and moved a little"
    return "none; training sees each photo whole"


def _evaluate_command(run: dict[str, Any], data: Data) -> str:
    best = Path(run["output"], run["experiment"], "model_best.pth.tar")
    return shell_line(["timm-refined", "evaluate", data.splits.root, "--model", best, *import_flags(run["model"])])


def summary(run: dict[str, Any], data: Data | None, command: str) -> list[str]:
    height, width = run["input_size"][1:] if "input_size" in run else (run["img_size"], run["img_size"])
    start = f"from {run.get('pretrained_path', 'pretrained weights')}" if run.get("pretrained") else "from scratch"
    lines = [f"model: {run['model']}, {start}, at {height}x{width} px"]
    if "layer_decay_no_opt_scale" in run:
        lines.append("frozen: all but the head and the last blocks")
    if data:
        train, validation = data.counts
        lines.append(f"photos: {train:,} to train on and {validation:,} to score, in {len(data.classes):,} classes")
    lines.append(f"length: {run['epochs']} epochs with {run['warmup_epochs']} of warm-up, batch {run['batch_size']}")
    lines.append(f"crops: {_crops(run)}")
    lines.append("flips: on; --no-flips is for classes that mirror each other" if run.get("hflip", 1) else "flips: off")
    lines.append(f"train: {command}")
    if data and "experiment" in run:
        lines.append(f"then: {_evaluate_command(run, data)}")
    return lines
