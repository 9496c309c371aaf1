"""The time of `fit` over a plain float32 forward pass of its photos, and of its head, folds and groups at scale.

python benchmarks/fit.py PHOTOS
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch

import timm_refined
from measure import make_parser, markdown, processor, ratio, seconds
from timm_refined.commands.fit.head import fit_head
from timm_refined.tools.photos.features import DEFAULT_MODEL
from timm_refined.tools.photos.folds import folds
from timm_refined.tools.photos.groups import group_photos
from timm_refined.tools.photos.photo import Photo


def against_a_forward_pass(photos: Path, name: str, rounds: int) -> list[str]:
    model = timm.create_model(name, pretrained=True).eval()
    images = torch.randn(len(list(photos.glob("*/*"))), *model.pretrained_cfg["input_size"])

    @torch.inference_mode()
    def forward() -> None:
        for batch in images.split(8):
            model(batch)

    with tempfile.TemporaryDirectory() as out:
        flags = ["fit", photos, "--model", name, "--out", out, "--overwrite", "--device", "cpu"]
        steps = {
            "forward": forward,
            "function": lambda: timm_refined.fit(photos, out, name, overwrite=True, device="cpu"),
            "command": lambda: subprocess.run(
                [sys.executable, "-m", "timm_refined", *flags], capture_output=True, check=True
            ),
        }
        times = seconds(steps, rounds, warm_up=1)
    ratios = [f"{ratio(times[step], times['forward'])[1]:.2f}" for step in ("function", "command")]
    return [name, f"{statistics.median(times['forward']):.1f} s", *ratios]


def at_scale(rows: int, classes: int) -> list[str]:
    """Random features of overlapping classes, whose variances fall off as those of real ones do."""
    torch.manual_seed(0)
    labels = torch.randint(classes, [rows])
    mixing = torch.randn(768, 768) / torch.arange(1, 769).sqrt()[:, None]
    features = (torch.randn(rows, 768) + 0.1 * torch.randn(classes, 768)[labels]) @ mixing
    photos = [Photo(str(index), Path(), str(label), (1, 1), False) for index, label in enumerate(labels.tolist())]
    start = time.perf_counter()
    for part in [[], *folds(group_photos(photos, features), frozenset(), {photo.label for photo in photos})]:
        others = torch.ones(rows, dtype=torch.bool)
        others[[int(photo.digest) for photo in part]] = False
        fit_head(features[others], labels[others], classes)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return [f"{rows:,}", str(classes), f"{time.perf_counter() - start:.0f} s", f"{peak:.1f} GB"]


def main() -> None:
    parser = make_parser(__doc__, "photos")
    parser.add_argument("--models", nargs="+", default=[DEFAULT_MODEL])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=50_000, help="of features")
    args = parser.parse_args()
    print(f"{processor('cpu')}, {torch.get_num_threads()} threads\n")
    print(markdown(["Rows", "Classes", "Time", "Peak memory"], [at_scale(args.rows, classes) for classes in (2, 100)]))
    rows = [against_a_forward_pass(args.photos, name, args.rounds) for name in args.models]
    print(markdown(["Model", "Forward pass", "Function", "Command"], rows))


if __name__ == "__main__":
    main()
