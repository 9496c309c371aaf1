"""From each photo's class and prediction to the figures of an evaluation."""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..notes import some

CONFIDENCES = (0.5, 0.7, 0.9, 0.99)


class Outcome(NamedTuple):
    path: str
    label: int
    predicted: int
    probability: float  # of the predicted class
    group: Hashable


@dataclass(frozen=True)
class Evaluation:
    accuracy: float | None  # from 0 to 1. It and the next two are None where no photo can be scored.
    interval: tuple[float, float] | None  # that holds the accuracy on all such groups, with 95% confidence
    majority: float | None  # the share of the commonest class
    photos: int
    model_classes: int
    classes: list[dict[str, Any]]  # each that has photos, in the model's order: label, photos, accuracy
    by_confidence: list[dict[str, Any]]  # for the answers of at least some probability: probability, photos, accuracy
    confusions: list[dict[str, Any]]  # the most frequent first: label, predicted, photos
    mistakes: list[dict[str, Any]]  # the most confident first: path, label, predicted, probability
    skipped: list[str]  # each folder or photo that was not scored, with the reason
    method: str  # a few sentences on what the score rests on


def accuracy_of(outcomes: list[Outcome]) -> float | None:
    return sum(outcome.predicted == outcome.label for outcome in outcomes) / len(outcomes) if outcomes else None


def effective_trials(sizes: list[int]) -> float:
    """How many independent photos these groups are worth, if the photos of each are right or wrong together."""
    return sum(sizes) ** 2 / sum(size**2 for size in sizes)


def wilson_interval(accuracy: float, trials: float) -> tuple[float, float]:
    """The 95% interval, which stays sound for few photos and for an accuracy of 0 or 1."""
    z = 1.959964
    centre = accuracy + z**2 / (2 * trials)
    radius = z * math.sqrt(accuracy * (1 - accuracy) / trials + z**2 / (4 * trials**2))
    scale = 1 + z**2 / trials
    return max(0.0, (centre - radius) / scale), min(1.0, (centre + radius) / scale)


def score(outcomes: list[Outcome], names: list[str], skipped: list[str], method: str) -> Evaluation:
    wrong = [outcome for outcome in outcomes if outcome.predicted != outcome.label]
    wrong.sort(key=lambda outcome: -outcome.probability)
    photos = Counter(outcome.label for outcome in outcomes)
    right = Counter(outcome.label for outcome in outcomes if outcome.predicted == outcome.label)
    pairs = Counter((outcome.label, outcome.predicted) for outcome in wrong)
    confident = {least: [each for each in outcomes if each.probability >= least] for least in CONFIDENCES}
    accuracy, group_sizes = accuracy_of(outcomes), Counter(outcome.group for outcome in outcomes)
    return Evaluation(
        accuracy=accuracy,
        interval=None if accuracy is None else wilson_interval(accuracy, effective_trials([*group_sizes.values()])),
        majority=max(photos.values()) / len(outcomes) if outcomes else None,
        photos=len(outcomes),
        model_classes=len(names),
        classes=[
            {"label": names[label], "photos": count, "accuracy": right[label] / count}
            for label, count in sorted(photos.items())
        ],
        by_confidence=[
            {"probability": least, "photos": len(each), "accuracy": accuracy_of(each)}
            for least, each in confident.items()
        ],
        confusions=[
            {"label": names[label], "predicted": names[predicted], "photos": count}
            for (label, predicted), count in pairs.most_common()
        ],
        mistakes=[
            {"path": path, "label": names[label], "predicted": names[predicted], "probability": probability}
            for path, label, predicted, probability, _ in wrong
        ],
        skipped=skipped,
        method=method,
    )


def shared_groups_sentence(groups: list[str]) -> str:
    return f"These groups are both trained on and scored, which flatters the score: {some(groups)}." if groups else ""
