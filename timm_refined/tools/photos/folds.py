"""Dealing groups of photos into folds. `fit` scores each in turn, and `recipe` holds out the first."""

from collections import Counter
from collections.abc import Collection

from .groups import Group
from .photo import Photo
from .record import Record

FOLDS = 5
TOO_FEW = "each class is a single group. Add more photos: a second video or subfolder of each class would give a score"


def _classes(groups: list[Group]) -> Counter[str]:
    return Counter(photo.label for group in groups for photo in group)


def _next_fold(groups: list[Group], wanted: dict[str, float], totals: Counter[str]) -> set[int]:
    """The indices of groups that have about the `wanted` photos of each class: some of each, but never all."""
    counts = [_classes([group]) for group in groups]
    chosen: set[int] = set()
    taken: Counter[str] = Counter()

    def take(index: int) -> None:
        if all(taken[label] + count < totals[label] for label, count in counts[index].items()):
            chosen.add(index)
            taken.update(counts[index])

    for index, classes in enumerate(counts):
        # The group changes the squared error of the classes' shares by twice this.
        change = sum(n * (taken[label] + n / 2 - wanted[label]) / totals[label] ** 2 for label, n in classes.items())
        if change <= 0:
            take(index)
    for index in sorted(range(len(groups)), key=lambda index: len(groups[index])):
        if not counts[index].keys() <= taken.keys():
            take(index)
    return chosen


def folds(groups: list[Group], record: Record, classes: Collection[str]) -> list[list[Photo]]:
    """The groups that hold these classes, in about five parts.

    A group is left out if it is all of some class, or if a model has trained on a photo of it.
    """
    totals = _classes(groups)
    groups = [group for group in groups if any(photo.label in classes for photo in group)]
    groups = [group for group in groups if all(n < totals[label] for label, n in _classes([group]).items())]
    new = [group for group in groups if not any(photo.digests & record for photo in group)]
    parts: list[list[Photo]] = []
    while new:
        parts_left = max(1, FOLDS - len(parts))
        wanted = {label: max(totals[label] / FOLDS, left / parts_left) for label, left in _classes(new).items()}
        chosen = _next_fold(new, wanted, totals)
        parts.append([photo for index in sorted(chosen) for photo in new[index]])
        new = [group for index, group in enumerate(new) if index not in chosen]
    return parts


def check_the_model_is_not_the_cause(groups: list[Group], classes: Collection[str]) -> None:
    """For groups that gave no fold."""
    if folds(groups, Record(), classes):
        raise ValueError(
            "no photo is left to score, since the model that you start from has trained on these photos or on their "
            "groups. Add new photos, or leave out --model, since its head is replaced anyway"
        )
