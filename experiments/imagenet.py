"""Size, cost and top-1 of the inherited weights beside Swin-T's, with timm's validate.py.

    python experiments/imagenet.py timm-scripts/validate.py IMAGES CLASSES.txt

IMAGES holds class folders of 224x224 crops, which are not cropped again.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import timm
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from swin import SWIN, save_swin


def size_and_cost(name: str) -> str:
    model = timm.create_model(name).eval()
    # The counter takes fused attention on a CPU for free. The math backend shows it the matrix products.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, 224, 224))
    return f"{sum(p.numel() for p in model.parameters()):,} | {counter.get_total_flops() / 2e9:.2f}"


def top1(args: argparse.Namespace, *model: str) -> float:
    command = [sys.executable, "-m", "timm_refined", "run", args.validate_py, "--data-dir", args.images]
    command += ["--class-map", args.class_map, "--crop-pct", "1.0", "--device", "cpu", "-b", "4", "-j", "0", *model]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.split("--result")[1])["top1"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("validate_py", "images", "class_map"):
        parser.add_argument(name)
    args = parser.parse_args()
    print("| Model | Parameters | GMACs | Top-1 |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        swin = top1(args, "--model", SWIN, "--checkpoint", str(save_swin(Path(folder))))
    print(f"| {SWIN} | {size_and_cost(SWIN)} | {swin:.1f} |")
    for name in ("refined_tiny", "winter_vit_tiny"):
        print(f"| {name} | {size_and_cost(name)} | {top1(args, '--model', name, '--pretrained'):.1f} |")
    for name in ("swin_small_patch4_window7_224", "refined_small"):
        print(f"| {name} | {size_and_cost(name)} | not measured |")


if __name__ == "__main__":
    main()
