"""The whole figure: the photo and its caption, then a column for each stage."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from timm.data import resolve_input_data_config
from torch import Tensor

from ..models.explain import Explanation
from ..models.refined import RefinedTransformer
from . import refined, winter_vit
from .panel import StageView, mark

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def figure_class() -> "type[Figure]":
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError(
            'drawing needs matplotlib: run `pip install matplotlib`, or `pip install ".[plot]"` in a clone'
        ) from error
    return Figure


def _photo(model: Any, image: Tensor) -> np.ndarray:
    """The model's input with its normalisation undone, so that overlays line up with the very crop."""
    config = resolve_input_data_config(model)
    photo = image.float().cpu().permute(1, 2, 0) * torch.tensor(config["std"]) + torch.tensor(config["mean"])
    return photo[..., :3].clamp(0, 1).expand(-1, -1, 3).numpy()


def _views(model: Any, explanation: Explanation, photo: np.ndarray, point: tuple[int, int]) -> dict[str, StageView]:
    views = {}
    for index, (stage, info) in enumerate(zip(model.layers, model.feature_info, strict=False)):
        if names := [name for name in explanation.blocks if name.startswith(f"layers.{index}.")]:
            name = max(reversed(names), key=lambda name: len(explanation.blocks[name]))
            values = {key: value[0].cpu() for key, value in explanation.blocks[name].items()}
            values = {key: value.float() if value.is_floating_point() else value for key, value in values.items()}
            title = f"Stage {index}, block {name.rpartition('.')[2]}"
            views[title] = StageView(photo, point, info["reduction"], stage, model.get_submodule(name), values)
    return views


def draw(
    model: Any, image: Tensor, explanation: Explanation, caption: str = "", point: tuple[int, int] | None = None
) -> "Figure":
    """Draw `explain(model, image[None])` for an image (C, H, W). `point` is (x, y), by default the centre."""
    _, height, width = image.shape
    point = point or (width // 2, height // 2)
    if not (0 <= point[0] < width and 0 <= point[1] < height):
        raise ValueError(f"the point {point} lies outside the {width}x{height} crop that the model sees")
    photo, clustered = _photo(model, image), isinstance(model, RefinedTransformer)
    if not (views := _views(model, explanation, photo, point)):
        raise ValueError("this model has no clusters, EHSA or HLSA, so there is nothing to draw")
    rows = refined.ROWS if clustered else winter_vit.ROWS
    figure: Any = figure_class()(figsize=(3.0 * (len(views) + 1), 9.6), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(1, len(views)))
    top, bottom = left.subplots(2, height_ratios=(1, 1.8))
    top.imshow(photo, extent=(0, width, height, 0))
    top.set_title("What the model sees")
    if clustered:
        mark(top, point)
    bottom.text(0, 1, caption, va="top", fontsize=12, linespacing=1.5, parse_math=False, in_layout=False)
    bottom.axis("off")
    for row, (label, draw_panel) in zip(right.subfigures(len(rows)), rows.items(), strict=True):
        row.suptitle(label, x=0.02, ha="left", fontsize=13, fontweight="bold")
        for axes, (title, view) in zip(row.subplots(1, len(views), squeeze=False)[0], views.items(), strict=True):
            axes.set_title(title, fontsize=11)
            draw_panel(axes, view)
    return figure
