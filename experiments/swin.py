"""The Swin-T that our tiny models inherit from, for timm's own Swin to load."""

from pathlib import Path

import timm
from safetensors.torch import save_file

from timm_refined.weights.layouts import Weights
from timm_refined.weights.read import read_weights

SWIN = "swin_tiny_patch4_window7_224"


def swin_weights() -> Weights:
    return read_weights(timm.get_pretrained_cfg("refined_tiny"))


def save_swin(folder: Path) -> Path:
    save_file(swin_weights(), folder / "swin.safetensors")
    return folder / "swin.safetensors"
