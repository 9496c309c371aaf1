import random
from collections import Counter
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from timm_refined.tools.photos.checks import Photo
from timm_refined.tools.photos.groups import folds, hold_out, look_alikes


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


def groups_of(**sizes):
    return [
        [Photo(f"{label}{number}-{shot}", Path(), label, (1, 1), False) for shot in range(size)]
        for label, each in sizes.items()
        for number, size in enumerate(each)
    ]


@pytest.mark.parametrize(
    ("sizes", "expected"), [([1] * 16, 3), ([1, 1], 1), ([12, 4], 4), ([1, 9, 2, 4], 3), ([8, 8], 8), ([16], 0)]
)
def test_near_a_fifth_is_held_out_and_never_a_whole_class(sizes, expected):
    assert len(hold_out(groups_of(a=sizes), frozenset())) == expected


@pytest.mark.parametrize("seed", range(20))
def test_no_group_is_cut_and_none_with_a_recorded_photo_is_scored(seed):
    rng = random.Random(seed)
    groups = groups_of(**{label: rng.choices(range(1, 7), k=rng.randint(2, 12)) for label in "abc"})
    record = frozenset(rng.choice(group).digest for group in rng.sample(groups, seed % 4))
    new = [group for group in groups if record.isdisjoint(photo.digest for photo in group)]
    parts = folds(groups, record)
    assert sorted(photo for part in parts for photo in part) == sorted(photo for group in new for photo in group)
    for part in (*parts, hold_out(groups, record)):
        assert sorted(part) == sorted(photo for group in new if group[0] in part for photo in group)
        assert {group[0].label for group in groups if group[0] not in part} == set("abc")


def test_each_fold_has_a_fifth_of_each_class():
    parts = folds(groups_of(a=[1] * 10, b=[3, 2, 1, 3, 3, 3]), frozenset())
    assert [Counter(photo.label for photo in part) for part in parts] == [{"a": 2, "b": 3}] * 5
