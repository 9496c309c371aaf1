"""Photos that look alike, such as several shots of one object. A score is true only if they stay on one side."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..notes import note, some
from .checks import Photo
from .record import Record

FOLDS = 5
THRESHOLD = 0.4
Group = list[Photo]


def standardise(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The features with a mean of 0 and a deviation of 1, then their mean and their deviation."""
    deviation, mean = torch.std_mean(features, 0, correction=0)
    deviation = torch.where(deviation > 1e-6, deviation, 1.0)  # a constant feature stays 0
    return (features - mean).div_(deviation), mean, deviation


def look_alikes(features: Tensor, labels: Tensor, threshold: float = THRESHOLD) -> Tensor:
    """The group of each photo, as the index of the photo that leads it.

    Within a class, and in the order given, a photo leads a group if its cosine with every leader so far is under the
    threshold. Each photo joins its nearest leader.
    """
    features, _, _ = standardise(features)
    groups = torch.empty_like(labels)
    for label in labels.unique():
        (members,) = torch.where(labels == label)
        unit = F.normalize(features[members] - features[members].mean(0), dim=1)
        nearest, leaders = torch.full([len(members)], -2.0), members.clone()
        for block in torch.arange(len(members)).split(512):  # so that the cosines fit into memory
            for index, cosines in zip(block, unit[block] @ unit.T, strict=True):
                if nearest[index] < threshold:
                    leaders = torch.where(cosines > nearest, members[index], leaders)
                    nearest = torch.maximum(nearest, cosines)
        groups[members] = leaders
    return groups


def group_photos(photos: Sequence[Photo], features: Tensor, threshold: float = THRESHOLD) -> list[Group]:
    """For photos in the order of their digests, which no name or date of a file changes."""
    index_of = {label: index for index, label in enumerate({photo.label for photo in photos})}
    leaders = look_alikes(features, torch.tensor([index_of[photo.label] for photo in photos]), threshold)
    groups = defaultdict(list)
    for photo, leader in zip(photos, leaders.tolist(), strict=True):
        groups[leader].append(photo)
    return [groups[leader] for leader in sorted(groups)]


def _new_groups(groups: list[Group], record: Record) -> dict[str, list[Group]]:
    """By class, the groups that may be scored: no model has trained on them, and their class has another."""
    count = Counter(group[0].label for group in groups)
    by_class = defaultdict(list)
    for group in groups:
        if count[group[0].label] > 1 and record.isdisjoint(photo.digest for photo in group):
            by_class[group[0].label].append(group)
    if by_class and (unscored := sorted(count.keys() - by_class.keys())):
        note("the score leaves out %s: a class needs a photo to train on, and a new one to score", some(unscored))
    return by_class


def check_some_are_scored(count: int, record: Record) -> None:
    if not count and record:
        raise ValueError(
            "no photo is left to score, since the model that you start from has trained on these photos or on "
            "look-alikes. Add new photos, or start from another model"
        )
    if not count:
        raise ValueError("no class has a second photo to score; add more photos")


def folds(groups: list[Group], record: Record) -> list[list[Photo]]:
    """The photos that may be scored, in up to five parts that each hold about a fifth of every class."""
    parts: list[list[Photo]] = [[] for _ in range(FOLDS)]
    for _, new in sorted(_new_groups(groups, record).items()):
        of_class = [0] * FOLDS
        for group in sorted(new, key=len, reverse=True):
            emptiest = min(range(FOLDS), key=lambda fold: (of_class[fold], len(parts[fold])))
            parts[emptiest] += group
            of_class[emptiest] += len(group)
    return [part for part in parts if part]


def hold_out(groups: list[Group], record: Record) -> list[Photo]:
    """Near a fifth of each class, with at least one group on each side."""
    sizes = Counter(photo.label for group in groups for photo in group)
    held_out = []
    for label, new in _new_groups(groups, record).items():
        wanted, taken = sizes[label] / FOLDS, list[Photo]()
        for group in new:
            if len(taken) + len(group) / 2 <= wanted:  # it brings the count nearer
                taken += group
        smallest = min(new, key=len)
        held_out += taken or smallest
    return held_out
