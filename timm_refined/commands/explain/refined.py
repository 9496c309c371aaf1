"""The rows of the Refined Transformer's figure."""

from typing import Any

import numpy as np
import torch

from ...layers import CBAM
from ...layers.windows import shift_mask, window_order
from .panel import Row, StageView, all_zero, attention, colour_bar

BLUE = "#0072ff"  # told from the weights' yellow and red under every common colour blindness


def clusters(axes: Any, view: StageView) -> None:
    """Clusters whose numbers are close were split last, so a scale of colours gives similar ones similar colours."""
    count = int(view.values["clusters"].max()) + 1
    view.overlay(axes, view.values["clusters"], cmap="rainbow", vmin=-0.5, vmax=count - 0.5, alpha=0.65)
    axes.set_xlabel(f"{count} clusters" if count > 1 else "1 cluster: the whole image")


def spatial_gate(axes: Any, view: StageView) -> None:
    colour_bar(axes, view.overlay(axes, view.values["spatial_gate"], cmap="viridis", alpha=0.75))


def swin_window(view: StageView, row: int, column: int) -> np.ndarray:
    """The tokens that this one would attend to in the SW-MSA block that the cluster attention replaces."""
    height, width = view.values["clusters"].shape
    block, x = view.stage.blocks[0], torch.empty(1, height, width, 1)
    window = block.window_size
    shift: Any = tuple(
        side // 2 if block.always_partition or size > side else 0
        for size, side in zip(block.input_resolution, window, strict=True)
    )
    order, mask = window_order(x, window, shift)[0], shift_mask(x, window, shift)
    group, slot = (order == row * width + column).nonzero()[0]
    members = order[group][mask[group, slot] == 0]
    return np.isin(np.arange(height * width), members.numpy()).reshape(height, width)


def attended(axes: Any, view: StageView) -> None:
    row, column = view.point[1] // view.stride, view.point[0] // view.stride
    attention(axes, view)
    pixels = np.pad(swin_window(view, row, column).repeat(view.stride, 0).repeat(view.stride, 1), 1)
    x, y = np.arange(pixels.shape[1]) - 0.5, np.arange(pixels.shape[0]) - 0.5
    axes.contour(x, y, pixels, [0.5], colors=BLUE, linewidths=2)


ROWS = [
    Row("Clusters of similar tokens. Similar clusters have similar colours", clusters, "clusters"),
    Row("How much the marked point attends to each token of its cluster. Swin would see the blue window", attended),
    Row("CBAM's gate on positions", spatial_gate, "spatial_gate", "CBAM"),
]
SWITCHES = {"cbam": "CBAM"}


def inactive_parts(model: Any) -> list[str]:
    convolutions = [module.conv.weight for module in model.modules() if type(module) is CBAM]
    return ["CBAM"] if all_zero(convolutions) else []
