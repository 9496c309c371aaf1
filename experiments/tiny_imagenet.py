"""Train narrow models from scratch on 100 classes of Tiny ImageNet with timm's train.py, and compare them with Swin.

    python experiments/tiny_imagenet.py timm-scripts/train.py tiny-imagenet-200 output/tiny-imagenet

The second argument is the data set as it is published. Each finished run adds a line to a CSV file, and is never
repeated; a stopped run continues from its last epoch. Several copies may run side by side on different rows or seeds.
The table and the figure are built from that file, and tiny_imagenet_report.py builds them without training.
"""

import argparse
import hashlib
import importlib
import math
import os
import re
import sys
from pathlib import Path

import timm
import torch
import yaml

from class_folders import arrange, describe
from common import SWIN, add_training_flags, gmacs, make_parser, make_step, parameters, processor, ratio, seconds, train
from timm_refined.models.variants import variant_of
from timm_refined.recipes import recipes
from tiny_imagenet_report import CONTROL, report
from tiny_imagenet_results import Run, append_run, experiments, read_runs, time_over_swin

RECIPE = yaml.safe_load(recipes()["tiny-imagenet"])
PARTS_OFF = {"ehsa": False, "hlsa": False, "stage_skip": False}  # which makes WINter-ViT a Swin
ROWS = {
    "Swin": (SWIN, {}),
    "Refined": ("refined_tiny", {}),
    "WINter-ViT": ("winter_vit_tiny", {}),
    CONTROL: (SWIN, {}),
    "WINter-ViT with the convolution": ("winter_vit_conv_tiny", {}),
    "Swin with the convolution": ("winter_vit_conv_tiny", PARTS_OFF),
    "Refined with the convolution": ("refined_tiny", {"local_conv": True}),
    "Swin V2": ("swinv2_tiny_window8_256", {}),
    "ConvNeXt": ("convnext_tiny", {"dims": [32, 64, 96, 112], "depths": [3, 4, 3, 1]}),
    "Refined without CBAM": ("refined_tiny", {"cbam": False}),
    "Skips alone": ("winter_vit_tiny", PARTS_OFF | {"stage_skip": True}),
    "EHSA alone": ("winter_vit_tiny", PARTS_OFF | {"ehsa": True}),
    "EHSA alone, gates frozen": ("ehsa_frozen_gates", {}),
    "HLSA alone": ("winter_vit_tiny", PARTS_OFF | {"hlsa": True}),
    "HLSA alone, second reading": ("hlsa_axis_gated", {}),
}
AUGMENTATIONS = {
    "flips": {"scale": [1.0, 1.0], "ratio": [1.0, 1.0]},
    "crops": {"scale": [0.6, 1.0], "ratio": [3 / 4, 4 / 3]},
    "papers": {
        "scale": [0.08, 1.0],
        "ratio": [3 / 4, 4 / 3],
        "aa": "rand-m9-mstd0.5-inc1",
        "reprob": 0.25,
        "mixup": 0.8,
        "cutmix": 1.0,
    },
}


def digest(value: object) -> str:
    return hashlib.sha256(yaml.safe_dump(value).encode()).hexdigest()[:8]


def shared_recipe(epochs: int, augmentation: str) -> tuple[dict, str]:
    """The settings that all rows of an experiment start from, and what the results call them."""
    recipe = RECIPE | AUGMENTATIONS[augmentation] | {"epochs": epochs}
    return recipe, f"{epochs} epochs, {augmentation}, {digest(recipe)}"


def model_settings(row: str) -> dict:
    name, arguments = ROWS.get(row, (row, {}))
    narrow = {} if row == "ConvNeXt" else RECIPE["model_kwargs"]  # ConvNeXt has neither windows nor heads
    arguments = {key: value for key, value in narrow.items() if key not in variant_of(name).arguments} | arguments
    return {"model": name, "model_kwargs": arguments}


def run(args: argparse.Namespace, row: str, seed: int, config: dict, data: str, recipe: str) -> None:
    """Train one model, unless the results hold it already, and add it to them."""
    arguments = {"num_classes": config["num_classes"], "drop_path_rate": config["drop_path"]}
    model = timm.create_model(config["model"], **config["model_kwargs"] | arguments)
    identity = (row, seed, data, recipe, args.epochs, config["lr"], parameters(model))
    if any(done[: len(identity)] == identity for done in read_runs(args.results)):
        return
    name = re.sub(r"\W+", "-", f"{row} {config['epochs']} epochs seed {seed}".lower())
    # A folder holds one run. Another of the same name, with other data or settings, is told apart by a digest.
    stamp = args.out / f"{name}.digest"
    if not stamp.exists():
        stamp.write_text(digest(list(identity)))
    if stamp.read_text() != digest(list(identity)):
        name += f"-{digest(list(identity))}"
    modules = ["timm_refined", "readings", *args.modules]
    epochs = train(args, name, config | {"seed": seed, "data_dir": str(args.out / "data"), "device_modules": modules})
    log = (args.out / f"{name}.log").read_text()
    assert f"param count:{parameters(model)}\n" in log, f"{name} did not train the model that it names"

    # The step is timed on the CPU wherever a run trained, so that the times in one table are of one kind.
    images = torch.randn(config["batch_size"], 3, config["img_size"], config["img_size"])
    step = 1.0
    if config["model"] != SWIN:
        swin = timm.create_model(SWIN, **arguments, **RECIPE["model_kwargs"])
        times = seconds({each: make_step(each, images, "adamw") for each in (model, swin)}, 30)
        step = round(ratio(times[model], times[swin])[1], 3)
    hardware = processor(args.device) + (", bfloat16" if args.bfloat16 else "") + (", compiled" if args.compile else "")
    work, loss = round(gmacs(model, images.shape[1:]), 4), round(epochs[-1]["train_loss"], 3)
    append_run(args.results, Run(*identity, work, hardware, step, loss, [epoch["eval_top1"] for epoch in epochs]))


def control_epochs(rows: dict[str, list[Run]], budget: int) -> int:
    """As many as give Swin the time of the papers' slower model, rounded up. The first seed fixes the number."""
    if CONTROL in rows:
        return len(rows[CONTROL][0].top1)
    if "Refined" not in rows or "WINter-ViT" not in rows:
        sys.exit("The control needs the times of Refined and WINter-ViT. Run those first.")
    time = max(time_over_swin(rows[row], budget) for row in ("Refined", "WINter-ViT"))
    return max(budget + 1, math.ceil(budget * time))


def run_rows(args: argparse.Namespace) -> None:
    shared, recipe = shared_recipe(args.epochs, args.augmentation)
    data = describe(args.out / "data", "train", "validation")
    for row in args.rows or ROWS:
        config = shared | model_settings(row) | {"lr": args.rate}
        if row == CONTROL:
            like_runs = experiments(read_runs(args.results)).get((data, recipe), {})
            config["epochs"] = control_epochs(like_runs, args.epochs)
        for seed in args.seeds or [0, 1]:
            run(args, row, seed, config, data, recipe)


def run_trials(args: argparse.Namespace) -> None:
    rate, augmentation = args.tune
    shared, recipe = shared_recipe(args.epochs, augmentation)
    data = describe(args.out / "data", "fit", "held-out")
    for row in args.rows or ["Swin"]:
        config = shared | model_settings(row) | {"lr": float(rate), "train_split": "fit", "val_split": "held-out"}
        for seed in args.seeds or [0]:
            run(args, f"Trial of {row}", seed, config, data, recipe)


def main() -> None:
    parser = make_parser(__doc__, "train_py", "published", "out")
    add_training_flags(parser)
    add = parser.add_argument
    add("--rows", nargs="+", metavar="ROW", help=f"any registered model, or: {'; '.join(ROWS)}")
    add("--import", dest="modules", action="append", default=[], metavar="MODULE", help="it registers such a model")
    add("--epochs", type=int, default=RECIPE["epochs"])
    add("--augmentation", choices=AUGMENTATIONS, default="flips")
    add("--rate", type=float, default=RECIPE["lr"], help="default: %(default)s, which is Swin's best")
    add("--against", default="Swin", metavar="ROW", help="the row that the others are compared with")
    add("--tune", nargs=2, metavar=("RATE", "AUGMENTATION"), help="a trial on held-out photos, of Swin or of --rows")
    args = parser.parse_args()
    args.results = args.results or args.out / "results.csv"

    folders = [str(Path(__file__).resolve().parent), os.getcwd()]
    sys.path[:0] = folders
    os.environ["PYTHONPATH"] = os.pathsep.join([*folders, os.getenv("PYTHONPATH", "")])  # for train.py
    for module in ["readings", *args.modules]:
        importlib.import_module(module)
    for row in args.rows or []:
        if row not in ROWS and not timm.is_model(row):
            parser.error(f"{row} is neither a row nor a registered model; name its module with --import")
    if args.tune and args.tune[1] not in AUGMENTATIONS:
        parser.error(f"the augmentation is one of {', '.join(AUGMENTATIONS)}")

    args.results.parent.mkdir(parents=True, exist_ok=True)
    arrange(args.published, args.out / "data")
    if args.tune:
        run_trials(args)
    else:
        run_rows(args)
    runs = [run for run in read_runs(args.results) if run.budget == args.epochs]
    report(runs, args.out / "tiny_imagenet.png", args.against)


if __name__ == "__main__":
    main()
