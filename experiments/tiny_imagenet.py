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
import yaml

from cost import gmacs, parameters, processor, step_time_ratio
from timm_refined.recipes import recipes
from tiny_imagenet_data import arrange, describe
from tiny_imagenet_report import CONTROL, report
from tiny_imagenet_results import Run, append_run, experiments, read_runs, time_over_swin
from training import train

SWIN = "swin_tiny_patch4_window7_224"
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
    if row != "ConvNeXt":  # which has neither windows nor heads
        arguments = RECIPE["model_kwargs"] | arguments
    return {"model": name, "model_kwargs": arguments}


def machine_settings(args: argparse.Namespace) -> dict:
    settings = {"data_dir": str(args.out / "data"), "device": args.device, "workers": args.workers}
    settings["device_modules"] = ["timm_refined", "readings", *args.modules]
    if args.bfloat16:
        settings |= {"amp": True, "amp_dtype": "bfloat16"}
    if args.compile:  # a last batch of another size would be compiled anew
        settings |= {"torchcompile": "inductor", "validation_batch_size": 50}
    if args.compile and args.device.startswith("cuda"):  # models this narrow would wait on launches
        settings["torchcompile_mode"] = "reduce-overhead"
    return settings


def run(args: argparse.Namespace, row: str, seed: int, config: dict, data: str, recipe: str) -> None:
    """Train one model, unless the results hold it already, and add it to them."""
    arguments = {"num_classes": config["num_classes"], "drop_path_rate": config["drop_path"]}
    model = timm.create_model(config["model"], **arguments, **config["model_kwargs"])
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
    print(f"Training into {args.out / name}", file=sys.stderr)
    config_file = args.out / f"{name}.yaml"
    config_file.write_text(yaml.safe_dump(config | machine_settings(args) | {"seed": seed}))
    epochs = train(args.train_py, args.out, name, parameters(model), ["-c", config_file])

    shape = (3, config["img_size"], config["img_size"])
    work = round(gmacs(model, shape), 4)
    step = 1.0
    if config["model"] != SWIN:
        swin = timm.create_model(SWIN, **arguments, **RECIPE["model_kwargs"])
        step = round(step_time_ratio(model, swin, (config["batch_size"], *shape)), 3)
    hardware = [
        processor(args.device),
        *(["bfloat16"] if args.bfloat16 else []),
        *(["compiled"] if args.compile else []),
    ]
    loss = round(epochs[-1]["train_loss"], 3)
    top1 = [epoch["eval_top1"] for epoch in epochs]
    append_run(args.results, Run(*identity, work, ", ".join(hardware), step, loss, top1))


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
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("train_py", "published", "out"):
        parser.add_argument(name, type=Path)
    add = parser.add_argument
    add("--rows", nargs="+", metavar="ROW", help=f"any registered model, or: {'; '.join(ROWS)}")
    add("--import", dest="modules", action="append", default=[], metavar="MODULE", help="it registers such a model")
    add("--seeds", nargs="+", type=int, help="default: 0 1")
    add("--epochs", type=int, default=RECIPE["epochs"])
    add("--augmentation", choices=AUGMENTATIONS, default="flips")
    add("--rate", type=float, default=RECIPE["lr"], help="default: %(default)s, which is Swin's best")
    add("--device", default="cpu")
    add("--workers", type=int, default=0, help="processes that load photos; a GPU needs several")
    add("--bfloat16", action="store_true", help="train in mixed precision, which is faster where the device has it")
    add("--compile", action="store_true", help="train with torch.compile")
    add("--results", type=Path, metavar="CSV", help="default: results.csv in the output folder")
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
