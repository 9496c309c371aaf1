"""Train narrow models from scratch on Fashion-MNIST with timm's train.py, one part at a time, and print a table.

    python experiments/fashion_mnist.py timm-scripts/train.py /usr/share/datasets/fashion-mnist output/fashion

The second argument holds the data set's four .gz files. Finished runs are kept, so a stopped experiment carries on.
"""

import argparse
import gzip
import statistics
from pathlib import Path

from training import train

# Each variant's switches, and the parameter count that shows they reached the model.
VARIANTS = {
    "baseline": ("winter_vit_tiny", "ehsa=False hlsa=False stage_skip=False", 320_696),
    "skip": ("winter_vit_tiny", "ehsa=False hlsa=False", 320_840),
    "ehsa": ("winter_vit_tiny", "hlsa=False stage_skip=False", 320_762),
    "hlsa": ("winter_vit_tiny", "ehsa=False stage_skip=False", 338_576),
    "winter_vit": ("winter_vit_tiny", "", 338_786),
    "refined_no_cbam": ("refined_tiny", "cbam=False", 320_157),
    "refined": ("refined_tiny", "", 321_939),
}
# Maps of 16x16, 8x8 and 4x4 tokens: 16, 4 and 1 windows or clusters.
NARROW = "img_size=32 patch_size=2 window_size=4 embed_dim=24 depths=(2,2,2) num_heads=(2,3,6)"
TRAINING = """
    --device-modules timm_refined --device cpu --workers 0 --dataset torch/fashion_mnist --num-classes 10
    --input-size 1 32 32 --mean 0.286 --std 0.353 --crop-pct 1.0 --no-aug --smoothing 0.1 --drop-path 0.0
    --opt adamw --lr 1e-3 --weight-decay 0.05 --clip-grad 5.0 --batch-size 64 --epochs 2 --val-interval 2
    --sched cosine --sched-on-updates --warmup-epochs 0 --min-lr 1e-5 --checkpoint-hist 1
"""


def unpack(archives: Path, data: Path) -> None:
    """Lay the files out as torchvision reads them."""
    raw = data / "FashionMNIST" / "raw"
    raw.mkdir(parents=True, exist_ok=True)
    for archive in archives.glob("*-ubyte.gz"):
        (raw / archive.stem).write_bytes(gzip.decompress(archive.read_bytes()))


def top1(train_py: Path, out: Path, variant: str, seed: int) -> float:
    """Test accuracy after the last epoch."""
    model, switches, parameters = VARIANTS[variant]
    flags = [*TRAINING.split(), "--model", model, "--seed", seed, "--data-dir", out / "data"]
    flags += ["--model-kwargs", *NARROW.split(), *switches.split()]
    return train(train_py, out, f"{variant}-{seed}", parameters, flags)[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("train_py", "archives", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    args = parser.parse_args()
    unpack(args.archives, args.out / "data")
    by_seed = [{name: top1(args.train_py, args.out, name, seed) for name in VARIANTS} for seed in args.seeds]
    print("| Variant | Parameters | Top-1 by seed | Mean | Spread |\n|---|---|---|---|---|")
    for name, (_, _, parameters) in VARIANTS.items():
        runs = [results[name] for results in by_seed]
        each = ", ".join(f"{run:.2f}" for run in runs)
        print(f"| {name} | {parameters:,} | {each} | {statistics.mean(runs):.2f} | {max(runs) - min(runs):.2f} |")


if __name__ == "__main__":
    main()
