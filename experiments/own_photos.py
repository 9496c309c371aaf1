"""Use `timm-refined fit`, or `recipe` and `train`, as a user would, and print the results.

    python experiments/own_photos.py timm-scripts/train.py PHOTOS output/own-photos --recipe scratch --rows nano resnet

Each run adds a line to a CSV file, and is never repeated. Its time is that of the processor, for the whole command.
"""

import csv
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import mean

import yaml
from timm.utils import ParseKwargs

from common import add_training_flags, make_parser, markdown, processor, train
from timm_refined.commands.recipe.choices import Choices
from timm_refined.commands.recipe.recipe import write_recipe
from timm_refined.tools.device import choose_device, has_bfloat16

NARROW = {"embed_dim": 32, "depths": (2, 2, 2), "num_heads": (2, 4, 8), "window_size": 4, "drop_path_rate": 0.0}
ROWS = {
    "nano": ("winter_vit_conv_nano", {}),
    "resnet": ("resnet18", {"channels": (16, 32, 64, 128)}),
    "narrow-swin": ("swin_tiny_patch4_window7_224", NARROW),
    "narrow-winter-vit": ("winter_vit_tiny", NARROW),
}
COMMAND = [sys.executable, "-m", "timm_refined"]
FIELDS = ["data", "recipe", "row", "epochs", "settings", "seed", "top1", "seconds", "hardware", "interval"]


def read_runs(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())) if path.exists() else []


def table(runs: list[dict[str, str]]) -> str:
    groups = defaultdict(list)
    for run in sorted(runs, key=lambda run: [run[key] for key in FIELDS[:6]]):
        groups[tuple(run[key] for key in FIELDS[:5])].append(run)
    rows = []
    for key, seeds in groups.items():
        scores, minutes = [float(run["top1"]) for run in seeds], mean(float(run["seconds"]) for run in seeds) / 60
        rows.append([*key, ", ".join(f"{score:.1f}" for score in scores), f"{mean(scores):.1f}", f"{minutes:.1f}"])
    return markdown(["Data", "Recipe", "Model", "Epochs", "Settings", "Top-1 by seed", "Mean", "Minutes"], rows)


def record(args: Namespace, identity: list[str], measure: Callable[[str], tuple[float, str]], bfloat16: bool) -> None:
    """Unless the results have this run. `measure` takes the name of its folder, and returns top-1 and its interval."""
    if identity in [list(done.values())[:6] for done in read_runs(args.results)]:
        return
    name = re.sub(r"\W+", "-", " ".join(identity))
    shutil.rmtree(args.out / name, ignore_errors=True)  # a stopped run starts again, so that its time is whole
    start = sum(os.times()[2:4])
    top1, interval = measure(name)
    hardware = processor(args.device) + (", bfloat16" if bfloat16 else "")
    with args.results.open("a", newline="", encoding="utf-8") as file:
        lines = [[*identity, f"{top1:.2f}", round(sum(os.times()[2:4]) - start), hardware, interval]]
        csv.writer(file, lineterminator="\n").writerows(lines if file.tell() else [FIELDS, *lines])


def run_recipe(args: Namespace, row: str, seed: int) -> None:
    model, arguments = ROWS.get(row, (row, {}))
    size = args.size or ([64, 64] if row in ROWS else None)
    choices = Choices(model, arguments, args.photos, size=size, epochs=args.epochs)
    config = yaml.safe_load(write_recipe(args.recipe, args.out / f"{args.photos.name}.yaml", choices)[0]) | args.set
    settings = [f"size={args.size[0]}x{args.size[1]}"] if args.size else []
    settings += [f"{key}={value}" for key, value in args.set.items()]
    identity = [args.photos.name, args.recipe, row, str(config["epochs"]), " ".join(settings), str(seed)]
    config |= {"seed": seed, "model_dtype": "float32"}  # so that only --bfloat16 gives mixed precision

    def measure(name: str) -> tuple[float, str]:
        return train(args, name, config, [*COMMAND, "train"])[-1]["eval_top1"], ""

    record(args, identity, measure, args.bfloat16)


def run_fit(args: Namespace, row: str, folder: Path, settings: str) -> None:
    def measure(name: str) -> tuple[float, str]:
        flags = ["--model", row, "--out", args.out / name, "--device", args.device, "--json"]
        printed = subprocess.run([*COMMAND, "fit", folder, *flags], stdout=subprocess.PIPE, check=True).stdout
        result = json.loads(printed)
        return 100 * result["accuracy"], " to ".join(f"{100 * end:.1f}" for end in result["interval"])

    record(args, [args.photos.name, "fit", row, "", settings, ""], measure, has_bfloat16(choose_device(args.device)))


def main() -> None:
    parser = make_parser(__doc__, "train_py", "photos", "out")
    add_training_flags(parser)
    parser.add_argument("--recipe", choices=["scratch", "finetune", "fit"], default="scratch")
    parser.add_argument("--rows", nargs="+", default=list(ROWS), help=f"timm names, or: {', '.join(ROWS)}")
    parser.add_argument("--epochs", type=int, help="default: what the recipe chooses")
    parser.add_argument("--size", nargs=2, type=int, metavar=("H", "W"), help="default: the row's own")
    parser.add_argument("--set", nargs="+", default={}, action=ParseKwargs, help="keys of train.py, as KEY=VALUE")
    args = parser.parse_args()
    args.results = args.results or args.out / "results.csv"
    os.environ["TIMM_SCRIPTS"] = str(args.train_py.parent)
    for seed, row in itertools.product(args.seeds or [0, 1], args.rows):
        if args.recipe == "fit":  # which has no seed
            run_fit(args, row, args.photos, "")
            run_fit(args, row, args.photos / "train", "cross-validated")
        else:
            run_recipe(args, row, seed)
    print(table(read_runs(args.results)))


if __name__ == "__main__":
    main()
