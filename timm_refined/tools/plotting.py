"""Figures, which need the `plot` extra."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

from .files import write_whole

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


def save_figure(figure: "Figure", path: Path) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower() or "png", dpi=100)
    write_whole(path, picture.getvalue())
