"""The confusion matrix, and the most confident mistakes as thumbnails."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ..files import check_writable
from ..images import open_image
from ..photos.folders import Splits, check_outside
from ..plotting import figure_class, legible, save_figure
from .scores import Evaluation

MAX_CLASSES = 20
ROWS, COLUMNS = 3, 4  # of thumbnails


def _short_labels(evaluation: Evaluation) -> dict[str, str]:
    """For each class and file in the picture. matplotlib would read what stands between dollar signs as a formula."""
    shown = evaluation.mistakes[: ROWS * COLUMNS]
    labels = legible([Path(each["path"]).name for each in shown], 28)
    labels |= legible(
        _classes_to_show(evaluation) + [each[key] for each in shown for key in ("label", "predicted")], 19
    )
    return {name: label.replace("$", r"\$") for name, label in labels.items()}


def _classes_to_show(evaluation: Evaluation) -> list[str]:
    """All of them, or where they are too many those of the most frequent confusions."""
    confused = [pair[key] for pair in evaluation.confusions for key in ("label", "predicted")]
    scored = [each["label"] for each in evaluation.classes]
    if len({*scored, *confused}) <= MAX_CLASSES:
        return list(dict.fromkeys(scored + confused))
    return list(dict.fromkeys(confused + scored))[:MAX_CLASSES]


def _draw_matrix(axes: Any, evaluation: Evaluation, short: dict[str, str]) -> None:
    labels = _classes_to_show(evaluation)
    photos = Counter({each["label"]: each["photos"] for each in evaluation.classes})
    counts = Counter({(pair["label"], pair["predicted"]): pair["photos"] for pair in evaluation.confusions})
    for each in evaluation.classes:
        counts[each["label"], each["label"]] = round(each["accuracy"] * each["photos"])
    matrix = np.array([[counts[label, predicted] for predicted in labels] for label in labels])
    shares = matrix / np.array([[max(photos[label], 1)] for label in labels])

    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*matrix.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, matrix[row, column], color=colour, ha="center", va="center", fontsize="small")
    axes.set_xticks(range(len(labels)), map(short.get, labels), rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(labels)), map(short.get, labels))
    is_whole = photos.keys() <= set(labels) and matrix.sum() == evaluation.photos
    title = "Photos" if is_whole else f"Photos among {len(labels)} classes, the most confused first"
    axes.set(xlabel="Predicted", ylabel="Labelled", title=title)


def _draw_mistakes(part: Any, evaluation: Evaluation, short: dict[str, str]) -> None:
    part.suptitle("The most confident mistakes" if evaluation.mistakes else "No mistakes")
    grid = part.subplots(ROWS, COLUMNS).flatten()
    for axes in grid:
        axes.set_axis_off()
    for axes, mistake in zip(grid, evaluation.mistakes, strict=False):
        thumbnail = open_image(mistake["path"])
        thumbnail.thumbnail((256, 256))
        axes.imshow(thumbnail)
        predicted = f"{short[mistake['predicted']]}, {mistake['probability']:.0%}"
        lines = [short[Path(mistake["path"]).name], f"labelled {short[mistake['label']]}", f"predicted {predicted}"]
        axes.set_title("\n".join(lines), fontsize="x-small")


def draw_evaluation(evaluation: Evaluation) -> Any:
    figure = figure_class()(figsize=(15, 7), layout="constrained")
    figure.suptitle(f"{evaluation.accuracy:.1%} of {evaluation.photos:,} photos are right", fontweight="bold")
    grid = figure.add_gridspec(1, 2, width_ratios=(6, 7))
    short = _short_labels(evaluation)
    _draw_matrix(figure.add_subfigure(grid[0]).subplots(), evaluation, short)
    _draw_mistakes(figure.add_subfigure(grid[1]), evaluation, short)
    return figure


def check_plot(plot: Path, splits: Splits) -> None:
    """Refuse the place of the picture before any work is done for it."""
    formats = figure_class()().canvas.get_supported_filetypes()
    if plot.suffix[1:].lower() not in formats:
        raise ValueError(f"the picture must end in .png, .jpg, .pdf or .svg, unlike {plot}")
    check_outside(plot, splits)
    check_writable(plot.parent)


def save_plot(evaluation: Evaluation, plot: Path) -> None:
    save_figure(draw_evaluation(evaluation), plot)
