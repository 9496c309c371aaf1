"""Groups of photos, such as the shots of one object: the user's subfolders, or else our guess from their looks."""

from collections import defaultdict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .photo import Photo

THRESHOLD = 0.4
BURST, NEAR_COPY = 0.6, 0.5  # the ratios at which photos are chained
BLOCK = 512  # rows at a time, so that their distances to all photos fit into memory
Group = list[Photo]


def standardise(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The features with a mean of 0 and a deviation of 1, then their mean and their deviation."""
    deviation, mean = torch.std_mean(features, 0, correction=0)
    deviation = torch.where(deviation > 1e-6, deviation, 1.0)  # a constant feature stays 0
    return (features - mean).div_(deviation), mean, deviation


def _distance_to_another_class(features: Tensor, labels: Tensor) -> Tensor:
    nearest = features.new_full([len(features)], torch.inf)
    for start in range(0, len(features), BLOCK):
        block, rest = slice(start, start + BLOCK), slice(start, None)  # earlier blocks have met this one
        distances = torch.cdist(features[block], features[rest])
        distances.masked_fill_(labels[block, None] == labels[rest], torch.inf)
        nearest[block] = nearest[block].minimum(distances.amin(1))
        nearest[rest] = nearest[rest].minimum(distances.amin(0))
    return nearest


def chains(features: Tensor, labels: Tensor, ratio: float) -> Tensor:
    """The chain of each photo, as the index of its first photo.

    Two photos of a class are linked if their distance is under `ratio` times that from either to another class.
    """
    features = features - features.mean(0)  # which changes no distance, but rounds them less
    reach = ratio * _distance_to_another_class(features, labels)
    chain = torch.arange(len(features))
    for label in labels.unique():
        (members,) = torch.where(labels == label)
        for start in range(0, len(members), BLOCK):
            block, rest = members[start : start + BLOCK], members[start:]
            is_linked = torch.cdist(features[block], features[rest]) < reach[block, None].minimum(reach[rest])
            for row in is_linked.fill_diagonal_(True):
                joined = chain[rest[row]]
                if joined.min() < joined.max():
                    chain[torch.isin(chain, joined.unique())] = joined.min()
    return chain


def look_alikes(features: Tensor, labels: Tensor) -> Tensor:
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
        for block in torch.arange(len(members)).split(BLOCK):
            for index, cosines in zip(block, unit[block] @ unit.T, strict=True):
                if nearest[index] < THRESHOLD:
                    leaders = torch.where(cosines > nearest, members[index], leaders)
                    nearest = torch.maximum(nearest, cosines)
        groups[members] = leaders
    return groups


def _labels(photos: Sequence[Photo]) -> Tensor:
    index_of = {label: index for index, label in enumerate({photo.label for photo in photos})}
    return torch.tensor([index_of[photo.label] for photo in photos])


def _guess(features: Tensor, labels: Tensor, chosen: list[int]) -> list[int]:
    """The group of each chosen photo. A burst is chained first, or it would be the mean that `look_alikes` removes."""
    firsts, chain, sizes = chains(features, labels, BURST)[chosen].unique(return_inverse=True, return_counts=True)
    means = features.new_zeros(len(firsts), features.shape[1]).index_add_(0, chain, features[chosen]) / sizes[:, None]
    return look_alikes(means, labels[firsts])[chain].tolist()


def group_photos(photos: Sequence[Photo], features: Tensor | None) -> list[Group]:
    """For photos in the order of their digests, which no name or date changes. Without features nothing is guessed."""
    loose = [index for index, photo in enumerate(photos) if not photo.group]
    guesses = _guess(features, _labels(photos), loose) if loose and features is not None else loose
    guessed = dict(zip(loose, guesses, strict=True))
    groups = defaultdict(list)
    for index, photo in enumerate(photos):
        groups[photo.group or guessed[index]].append(photo)
    return list(groups.values())


def near_copies(photos: Sequence[Photo], features: Tensor) -> set[Photo]:
    """The validation photos that chain to a training photo."""
    chain_of = dict(zip(photos, chains(features, _labels(photos), NEAR_COPY).tolist(), strict=True))
    trained = {chain for photo, chain in chain_of.items() if not photo.is_validation}
    return {photo for photo, chain in chain_of.items() if photo.is_validation and chain in trained}
