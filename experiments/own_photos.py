"""Train as a user would, with `timm-refined recipe` and timm's train.py, and print the results.

    python experiments/own_photos.py timm-scripts/train.py PHOTOS output/own-photos --recipe scratch --rows nano resnet

Each run adds a line to a CSV file, and is never repeated. Its time is that of the processor, for all of train.py.
"""

import csv
import os
import re
import shutil
from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from statistics import mean

import yaml
from timm.utils import ParseKwargs

from common import add_training_flags, make_parser, markdown, processor, train
from timm_refined.tools.recipe.recipe import Choices, write_recipe

NARROW = {"embed_dim": 32, "depths": (2, 2, 2), "num_heads": (2, 4, 8), "window_size": 4, "drop_path_rate": 0.0}
ROWS = {
    "nano": ("winter_vit_conv_nano", {}),
    "resnet": ("resnet18", {"channels": (16, 32, 64, 128)}),
    "narrow-swin": ("swin_tiny_patch4_window7_224", NARROW),
    "narrow-winter-vit": ("winter_vit_tiny", NARROW),
}
FIELDS = ["data", "recipe", "row", "epochs", "settings", "seed", "top1", "seconds", "hardware"]


def read_runs(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())) if path.exists() else []


def table(runs: list[dict[str, str]]) -> str:
    groups = defaultdict(list)
    for run in sorted(runs, key=lambda run: [run[key] for key in FIELDS]):
        groups[tuple(run[key] for key in FIELDS[:5])].append(run)
    rows = []
    for key, seeds in groups.items():
        scores, minutes = [float(run["top1"]) for run in seeds], mean(float(run["seconds"]) for run in seeds) / 60
        rows.append([*key, ", ".join(f"{score:.1f}" for score in scores), f"{mean(scores):.1f}", f"{minutes:.1f}"])
    return markdown(["Data", "Recipe", "Model", "Epochs", "Settings", "Top-1 by seed", "Mean", "Minutes"], rows)


def run(args: Namespace, row: str, seed: int) -> None:
    model, arguments = ROWS.get(row, (row, {}))
    choices = Choices(model, arguments, args.photos, size=[64, 64] if row in ROWS else None, epochs=args.epochs)
    config = yaml.safe_load(write_recipe(args.recipe, args.out / f"{args.photos.name}.yaml", choices)[0]) | args.set
    settings = " ".join(f"{key}={value}" for key, value in args.set.items())
    identity = [args.photos.name, args.recipe, row, str(config["epochs"]), settings, str(seed)]
    if identity in [list(done.values())[:6] for done in read_runs(args.results)]:
        return
    name = re.sub(r"\W+", "-", " ".join(identity))
    shutil.rmtree(args.out / name, ignore_errors=True)  # a stopped run starts again, so that its time is whole
    start = sum(os.times()[2:4])
    top1 = train(args, name, config | {"seed": seed})[-1]["eval_top1"]
    hardware = processor(args.device) + (", bfloat16" if args.bfloat16 else "")
    with args.results.open("a", newline="", encoding="utf-8") as file:
        lines = [[*identity, f"{top1:.2f}", round(sum(os.times()[2:4]) - start), hardware]]
        csv.writer(file, lineterminator="\n").writerows(lines if file.tell() else [FIELDS, *lines])


def main() -> None:
    parser = make_parser(__doc__, "train_py", "photos", "out")
    add_training_flags(parser)
    parser.add_argument("--recipe", choices=["scratch", "finetune"], default="scratch")
    parser.add_argument("--rows", nargs="+", default=list(ROWS), help=f"timm names, or: {', '.join(ROWS)}")
    parser.add_argument("--epochs", type=int, help="default: what the recipe chooses")
    parser.add_argument("--set", nargs="+", default={}, action=ParseKwargs, help="keys of train.py, as KEY=VALUE")
    args = parser.parse_args()
    args.results = args.results or args.out / "results.csv"
    for seed in args.seeds or [0, 1]:
        for row in args.rows:
            run(args, row, seed)
    print(table(read_runs(args.results)))


if __name__ == "__main__":
    main()
