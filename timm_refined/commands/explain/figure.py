"""The whole figure: the photo and its caption, then a column for each stage."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image
from timm.data import resolve_input_data_config
from torch import Tensor

from ...models.refined import RefinedTransformer
from ...tools.config import image_mode
from ...tools.plotting import figure_class
from ...weights.parts import parts_in
from . import refined, winter_vit
from .panel import Row, StageView, mark
from .values import Explanation, explain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHARACTERS_A_COLUMN = 26  # of a heading


def _photo(model: Any, image: Tensor) -> np.ndarray:
    """The model's input with its normalisation undone, so that overlays line up with the very crop."""
    config = resolve_input_data_config(model)
    photo = image.float().cpu().permute(1, 2, 0) * torch.tensor(config["std"]) + torch.tensor(config["mean"])
    pixels = photo[..., :3].clamp(0, 1).expand(-1, -1, 3).numpy()
    mode = image_mode(model.pretrained_cfg) if hasattr(model, "pretrained_cfg") else "RGB"
    if mode in ("YCbCr", "HSV") and len(image) == 3:
        data = (255 * pixels).round().astype(np.uint8).tobytes()
        return np.asarray(Image.frombytes(mode, pixels.shape[1::-1], data).convert("RGB")) / 255
    return pixels


def _views(model: Any, explanation: Explanation, photo: np.ndarray, point: tuple[int, int]) -> dict[str, StageView]:
    """By title, the block of each stage that has the most to show, and of those the last."""
    views = {}
    changed = {name: values for name, values in explanation.blocks.items() if set(values) != {"attention"}}
    for index, (stage, info) in enumerate(zip(model.layers, model.feature_info, strict=False)):
        names = [name for name in changed if name.startswith(f"layers.{index}.")]
        if not names:
            continue
        name = max(reversed(names), key=lambda name: len(changed[name]))
        values = {}
        for key, value in changed[name].items():
            value = value if key == "windows" else value[0]  # all the others have a batch
            values[key] = value.float().cpu() if value.is_floating_point() else value.cpu()
        title = f"Stage {index}, block {name.rpartition('.')[2]}"
        views[title] = StageView(photo, point, info["reduction"], stage, values)
    return views


def _remarks(model: Any, explanation: Explanation, inactive: list[str], switches: dict[str, str]) -> list[str]:
    present = parts_in(model.state_dict())
    absent = [title for switch, title in switches.items() if switch not in present and title not in explanation.unread]
    lists = {
        "This model was built without": absent,
        "These are inactive until it is fine-tuned:": inactive,
        "These are your own layers, and cannot be drawn:": explanation.unread,
    }
    return [f"{words} {', '.join(names)}." for words, names in lists.items() if names]


def _draw_photo(figure: Any, photo: np.ndarray, point: tuple[int, int], paragraphs: list[str], rows: int) -> None:
    top, bottom = figure.subplots(2, height_ratios=(1, rows - 1))
    top.imshow(photo, extent=(0, photo.shape[1], photo.shape[0], 0))
    top.set_title("What the model sees")
    mark(top, point)
    text = "\n\n".join(filter(None, paragraphs))
    bottom.text(0, 1, text, va="top", fontsize=11, linespacing=1.3, parse_math=False, in_layout=False)
    bottom.axis("off")


def _draw_row(figure: Any, row: Row, views: dict[str, StageView]) -> None:
    heading = textwrap.fill(row.title, CHARACTERS_A_COLUMN * len(views))
    figure.suptitle(heading, x=0.02, ha="left", fontsize=13, fontweight="bold")
    for axes, (title, view) in zip(figure.subplots(1, len(views), squeeze=False)[0], views.items(), strict=True):
        axes.set_title(title, fontsize=11)
        if row.key in view.values:
            row.draw(axes, view)
        else:  # a stage of one block has no HLSA
            axes.axis("off")


def draw(
    model: Any, image: Tensor, explanation: Explanation, caption: str = "", point: tuple[int, int] | None = None
) -> "Figure":
    """Draw `explain(model, image[None])` for an image (C, H, W).

    `point` is (x, y): by default the explanation's, or else the centre. For another point, the model runs again.
    """
    _, height, width = image.shape
    point = point or explanation.point or (width // 2, height // 2)
    if point != explanation.point:
        explanation = explain(model, image[None].to(next(model.parameters())), point)
    photo = _photo(model, image)
    family = refined if isinstance(model, RefinedTransformer) else winter_vit
    inactive = family.inactive_parts(model)
    remarks = _remarks(model, explanation, inactive, family.SWITCHES)
    views = _views(model, explanation, photo, point)
    if not views:
        raise ValueError(" ".join(["there is nothing to draw.", *remarks]))
    available = {key for view in views.values() for key in view.values}
    rows = [row for row in family.ROWS if row.key in available and row.part not in inactive]
    num_rows = max(2, len(rows))  # the caption needs room below the photo

    figure: Any = figure_class()(figsize=(3.0 * (len(views) + 1), 3.2 * num_rows), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(1, len(views)))
    _draw_photo(left, photo, point, [caption, *(textwrap.fill(remark, 28) for remark in remarks)], num_rows)
    for strip, row in zip(right.subfigures(len(rows), squeeze=False)[:, 0], rows, strict=True):
        _draw_row(strip, row, views)
    return figure
