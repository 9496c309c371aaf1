from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from timm_refined.tools.photos.groups import chains, group_photos, look_alikes
from timm_refined.tools.photos.photo import Photo


def literal_groups(features, labels):
    features = (features - features.mean(0)) / features.std(0, correction=0)
    groups = {}
    for label in set(labels.tolist()):
        members = [index for index in range(len(labels)) if labels[index] == label]
        centred = features - features[members].mean(0)
        leaders = []
        for index in members:
            if (F.cosine_similarity(centred[leaders], centred[index][None]) < 0.4).all():
                leaders.append(index)
        for index in members:
            groups[index] = leaders[F.cosine_similarity(centred[leaders], centred[index][None]).argmax()]
    return [groups[index] for index in range(len(labels))]


@pytest.mark.parametrize(("photos", "classes"), [(40, 3), (1200, 2)])
def test_the_groups_are_those_of_the_literal_rule(photos, classes):
    features, labels = torch.randn(photos, 24).double() * torch.rand(24) + 5, torch.randint(classes, [photos])
    groups = look_alikes(features, labels).tolist()
    assert groups == literal_groups(features, labels)
    assert classes < len(set(groups)) < photos


def test_shots_of_one_object_form_one_group_and_a_constant_feature_does_no_harm():
    objects = torch.arange(20).repeat(4)
    features = torch.randn(20, 300)[objects] + 0.2 * torch.randn(80, 300) + 3 * torch.randn(2, 300)[objects % 2]
    features[:, 0] = 7
    assert look_alikes(features, objects % 2).tolist() == objects.tolist()


def literal_chains(features, labels, ratio):
    distances = (features[:, None] - features).norm(dim=2)
    to_another = distances.where(labels[:, None] != labels, torch.inf).amin(1)
    linked = (labels[:, None] == labels) & (distances < ratio * torch.minimum(to_another[:, None], to_another))
    chain = torch.arange(len(labels))
    while not chain.equal(spread := chain.where(linked, len(labels)).amin(1)):
        chain = spread
    return chain


@pytest.mark.parametrize(("photos", "classes"), [(60, 3), (1200, 2)])
def test_the_chains_are_those_of_the_literal_rule(photos, classes):
    labels = torch.randint(classes, [photos])
    features = torch.randn(photos, 3).double() + 2 * F.one_hot(labels, 3) + 50
    chain = chains(features, labels, 0.6)
    assert chain.equal(literal_chains(features, labels, 0.6))
    assert classes < len(chain.unique()) < photos


def grouped(features, labels, subfolders):
    photos = [Photo(index, Path(), label, (1, 1), False, subfolders[index]) for index, label in enumerate(labels)]
    return sorted([photo.digest for photo in group] for group in group_photos(photos, features))


def test_a_burst_that_is_most_of_its_class_stays_whole():
    scenes = torch.tensor([0] * 24 + [1, 2, 3] + [4] * 24 + [5, 6, 7])
    features, labels = torch.randn(8, 300)[scenes] + 0.2 * torch.randn(54, 300), (scenes > 3).long()
    assert len(look_alikes(features, labels)[:24].unique()) > 1  # which leaders alone would cut
    groups = grouped(features, labels.tolist(), [None] * 54)
    assert list(range(24)) in groups and list(range(27, 51)) in groups


def test_subfolders_overrule_the_looks_and_only_the_other_photos_are_guessed():
    features = torch.randn(4, 50)[[0, 0, 1, 1, 2, 3]]
    assert grouped(features, "aaaabb", ["x", "y", None, None, "x", None]) == [[0, 4], [1], [2, 3], [5]]
