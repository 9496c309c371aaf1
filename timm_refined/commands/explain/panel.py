"""One panel of a figure: values on a stage's tokens, over the photo."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor


@dataclass
class StageView:
    """What is drawn of one stage: its last block that has a new part."""

    photo: np.ndarray  # (H, W, 3) in 0..1, as the model saw it
    point: tuple[int, int]  # x and y in its pixels
    stride: int  # pixels a token
    stage: Any
    values: dict[str, Tensor]  # of this photo, on the CPU

    def overlay(self, axes: Any, tokens: Any, **style: Any) -> Any:
        """Draw a map of tokens over a grey copy of the photo. Padding may take the map beyond the photo's edge."""
        height, width, _ = self.photo.shape
        axes.imshow(self.photo.mean(2), cmap="gray", vmin=0, vmax=1, extent=(0, width, height, 0))
        extent = (0, tokens.shape[1] * self.stride, tokens.shape[0] * self.stride, 0)
        image = axes.imshow(np.asanyarray(tokens), extent=extent, interpolation="nearest", **style)
        axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[])
        return image


class Row(NamedTuple):
    title: str
    draw: Callable[[Any, StageView], None]
    key: str = "attention"  # the value that it shows
    part: str = ""  # the row is left out while this part is inactive


def all_zero(tensors: Sequence[Tensor]) -> bool:
    """Whether there are any, and all are as good as zero."""
    return bool(tensors) and all(tensor.abs().max() < 1e-6 for tensor in tensors)


def mark(axes: Any, point: tuple[int, int]) -> None:
    axes.plot(point[0] + 0.5, point[1] + 0.5, "P", color="white", markeredgecolor="black", markersize=9)


def colour_bar(axes: Any, image: Any) -> None:
    axes.figure.colorbar(image, cax=axes.inset_axes((1.03, 0, 0.05, 1))).ax.tick_params(labelsize=9)


def attention(axes: Any, view: StageView) -> None:
    """On a square-root scale, since a few tokens take most of the weight. Those that it cannot see stay grey."""
    from matplotlib.colors import PowerNorm

    weights = np.ma.masked_less(view.values["attention"].mean(0).numpy(), 1e-20)
    colour_bar(axes, view.overlay(axes, weights, cmap="YlOrRd", norm=PowerNorm(0.5, vmin=0), alpha=0.85))
    mark(axes, view.point)
