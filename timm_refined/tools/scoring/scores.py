"""From each photo's class and prediction to the figures of an evaluation."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor


class Outcome(NamedTuple):
    path: str
    label: int
    predicted: int
    probability: float  # of the predicted class


def outcome_of(path: str | Path, label: int, logits: Tensor) -> Outcome:
    predicted = int(logits.argmax())
    return Outcome(str(path), label, predicted, logits.softmax(0)[predicted].item())


@dataclass(frozen=True)
class Evaluation:
    accuracy: float  # from 0 to 1
    interval: tuple[float, float]  # that holds the accuracy on all such photos, with 95% confidence
    photos: int
    model_classes: int
    classes: list[dict[str, Any]]  # each that has photos, in the model's order: label, photos, accuracy
    confusions: list[dict[str, Any]]  # the most frequent first: label, predicted, photos
    mistakes: list[dict[str, Any]]  # the most confident first: path, label, predicted, probability
    skipped: list[str]  # each folder or photo that was not scored, with the reason
    method: str  # a sentence on why these photos are new to the model, or that we cannot know


def wilson_interval(accuracy: float, photos: int) -> tuple[float, float]:
    """The 95% interval, which stays sound for few photos and for an accuracy of 0 or 1."""
    z = 1.959964
    centre = accuracy + z**2 / (2 * photos)
    radius = z * math.sqrt(accuracy * (1 - accuracy) / photos + z**2 / (4 * photos**2))
    scale = 1 + z**2 / photos
    return max(0.0, (centre - radius) / scale), min(1.0, (centre + radius) / scale)


def score(outcomes: list[Outcome], names: list[str], skipped: list[str], method: str) -> Evaluation:
    wrong = [outcome for outcome in outcomes if outcome.predicted != outcome.label]
    wrong.sort(key=lambda outcome: -outcome.probability)
    photos = Counter(outcome.label for outcome in outcomes)
    right = Counter(outcome.label for outcome in outcomes if outcome.predicted == outcome.label)
    pairs = Counter((outcome.label, outcome.predicted) for outcome in wrong)
    accuracy = right.total() / len(outcomes)
    return Evaluation(
        accuracy=accuracy,
        interval=wilson_interval(accuracy, len(outcomes)),
        photos=len(outcomes),
        model_classes=len(names),
        classes=[
            {"label": names[label], "photos": count, "accuracy": right[label] / count}
            for label, count in sorted(photos.items())
        ],
        confusions=[
            {"label": names[label], "predicted": names[predicted], "photos": count}
            for (label, predicted), count in pairs.most_common()
        ],
        mistakes=[
            {"path": path, "label": names[label], "predicted": names[predicted], "probability": probability}
            for path, label, predicted, probability in wrong
        ],
        skipped=skipped,
        method=method,
    )
