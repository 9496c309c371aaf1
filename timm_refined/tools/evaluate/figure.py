"""The confusion matrix, and the most confident mistakes as thumbnails."""

from collections import Counter
from typing import Any

import numpy as np

from ..images import open_image
from ..plotting import figure_class
from .scores import Evaluation

MAX_CLASSES = 20
ROWS, COLUMNS = 3, 4  # of thumbnails


def _short(label: str) -> str:
    """matplotlib would read what stands between dollar signs as a formula."""
    text = "".join(char if char.isprintable() else "?" for char in label)
    return (text if len(text) <= 18 else f"{text[:17]}…").replace("$", r"\$")


def _classes_to_show(evaluation: Evaluation) -> list[str]:
    """All of them, or where they are too many those of the most frequent confusions."""
    confused = [pair[key] for pair in evaluation.confusions for key in ("label", "predicted")]
    scored = [each["label"] for each in evaluation.classes]
    if len({*scored, *confused}) <= MAX_CLASSES:
        return list(dict.fromkeys(scored + confused))
    return list(dict.fromkeys(confused + scored))[:MAX_CLASSES]


def _draw_matrix(axes: Any, evaluation: Evaluation) -> None:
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
    axes.set_xticks(range(len(labels)), map(_short, labels), rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(labels)), map(_short, labels))
    is_whole = photos.keys() <= set(labels) and matrix.sum() == evaluation.photos
    title = "Photos" if is_whole else f"Photos among {len(labels)} classes, the most confused first"
    axes.set(xlabel="Predicted", ylabel="Labelled", title=title)


def _draw_mistakes(part: Any, evaluation: Evaluation) -> None:
    part.suptitle("The most confident mistakes" if evaluation.mistakes else "No mistakes")
    grid = part.subplots(ROWS, COLUMNS).flatten()
    for axes in grid:
        axes.set_axis_off()
    for axes, mistake in zip(grid, evaluation.mistakes, strict=False):
        thumbnail = open_image(mistake["path"])
        thumbnail.thumbnail((256, 256))
        axes.imshow(thumbnail)
        predicted = f"{_short(mistake['predicted'])}, {mistake['probability']:.0%}"
        axes.set_title(f"labelled {_short(mistake['label'])}\npredicted {predicted}", fontsize="x-small")


def draw_evaluation(evaluation: Evaluation) -> Any:
    figure = figure_class()(figsize=(15, 7), layout="constrained")
    figure.suptitle(f"{evaluation.accuracy:.1%} of {evaluation.photos:,} photos are right", fontweight="bold")
    grid = figure.add_gridspec(1, 2, width_ratios=(6, 7))
    _draw_matrix(figure.add_subfigure(grid[0]).subplots(), evaluation)
    _draw_mistakes(figure.add_subfigure(grid[1]), evaluation)
    return figure
