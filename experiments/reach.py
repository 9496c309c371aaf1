"""Can a model compare two things that lie far apart? Trains narrow models from scratch to find out.

    python experiments/reach.py /usr/share/datasets/fashion-mnist output/reach

Two Fashion-MNIST items of 16 px lie on a strip of 16x128 px, and the label says whether they are of one class. The task
is synthetic, and built to need long reach. Finished runs are kept, so a stopped experiment carries on.
"""

import json
import math
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from timm.optim import create_optimizer_v2
from torch import Tensor

import timm_refined  # noqa: F401
from class_folders import fashion_mnist
from common import SWIN, make_parser, markdown, parameters

CLASSES = (0, 1, 7, 8)  # T-shirt, trousers, sneaker, bag
ITEM, WIDTH = 16, 128  # so a strip has eight places
DISTANCES = range(ITEM, WIDTH, ITEM)  # between the items' centres; at 16 px they touch
STEPS, BATCH, RATE, TEST_PAIRS = 2000, 32, 1e-3, 1000
NARROW = {"img_size": (ITEM, WIDTH), "in_chans": 1, "num_classes": 2, "drop_path_rate": 0.0}
NARROW |= {"embed_dim": 32, "depths": (2, 2), "num_heads": (2, 4), "window_size": 4}
VARIANTS = {
    "Swin": (SWIN, {}),
    "Swin, 4 stages": (SWIN, {"depths": (2, 2, 2, 2), "num_heads": (2, 4, 8, 16)}),
    "Swin, window 4x16": (SWIN, {"window_size": (4, 16)}),
    "Refined": ("refined_tiny", {}),
    "Refined without CBAM": ("refined_tiny", {"cbam": False}),
    "WINter-ViT": ("winter_vit_tiny", {}),
    "WINter-ViT without EHSA": ("winter_vit_tiny", {"ehsa": False}),
    "WINter-ViT without HLSA": ("winter_vit_tiny", {"hlsa": False}),
    "WINter-ViT without skips": ("winter_vit_tiny", {"stage_skip": False}),
}


def items(archives: Path, split: str) -> Tensor:
    """(classes, items, 16, 16), from the data set's "train" or "t10k" files."""
    images, labels = map(torch.tensor, fashion_mnist(archives, split))
    images = images / 255
    return F.interpolate(torch.stack([images[labels == c] for c in CLASSES]), ITEM, mode="bilinear", antialias=True)


def strips(pool: Tensor, distances: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """A strip for each distance, and whether its items are of one class, as half of them are."""
    images, same = torch.zeros(len(distances), 1, ITEM, WIDTH), np.arange(len(distances)) % 2
    for image, distance, label in zip(images, distances, same, strict=True):
        first, left = rng.integers(len(pool)), ITEM * rng.integers((WIDTH - distance) // ITEM)
        second = first if label else (first + rng.integers(1, len(pool))) % len(pool)
        for kind, x in ((first, left), (second, left + distance)):
            image[0, :, x : x + ITEM] = pool[kind, rng.integers(pool.shape[1])]
    return images, torch.tensor(same)


def build(variant: str) -> torch.nn.Module:
    name, kwargs = VARIANTS[variant]
    return timm.create_model(name, **NARROW | kwargs)


def run(archives: Path, out: Path, variant: str, seed: int) -> list[float]:
    """The test accuracy at each distance. A seed gives every model the same strips."""
    path = out / f"{variant} - {seed}.json"
    if path.exists():
        return json.loads(path.read_text())
    torch.manual_seed(seed)
    model, pool, rng = build(variant), items(archives, "train"), np.random.default_rng(seed)
    optimiser = create_optimizer_v2(model, "adamw", lr=RATE, weight_decay=0.05)
    rates = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / 100, (1 + math.cos(math.pi * step / STEPS)) / 2)
    )
    for step in range(STEPS):
        furthest = np.interp(step / STEPS, (0.4, 0.9), (ITEM, DISTANCES[-1]))  # at first the items touch
        distances = np.arange(ITEM, furthest + 1, ITEM, dtype=int)
        images, labels = strips(pool, rng.choice(distances, BATCH), rng)
        optimiser.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        rates.step()
    pool, rng, accuracies = items(archives, "t10k"), np.random.default_rng(1000), []
    for distance in DISTANCES:
        images, labels = strips(pool, np.full(TEST_PAIRS, distance), rng)
        with torch.no_grad():
            guesses = torch.cat([model.eval()(batch).argmax(1) for batch in images.split(100)])
        accuracies.append((guesses == labels).double().mean().item())
    path.write_text(json.dumps(accuracies))
    return accuracies


def main() -> None:
    parser = make_parser(__doc__, "archives", "out")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    rows = []
    for variant in VARIANTS:
        runs = np.array([run(args.archives, args.out, variant, seed) for seed in args.seeds])
        medians = [f"{value:.2f}" for value in np.median(runs, 0)]  # a mean would hide what a model can learn
        means = ", ".join(f"{value:.2f}" for value in runs.mean(1))
        rows.append([variant, f"{parameters(build(variant)):,}", *medians, means])
    print(markdown(["Model", "Parameters", *(f"{distance} px" for distance in DISTANCES), "Mean by seed"], rows))


if __name__ == "__main__":
    main()
