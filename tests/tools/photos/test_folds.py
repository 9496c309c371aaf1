import random
from collections import Counter
from pathlib import Path

import pytest

from timm_refined.tools.photos.folds import folds
from timm_refined.tools.photos.photo import Photo


def groups_of(*labels):
    """Each argument is a group, with a letter for the class of each of its photos."""
    return [
        [Photo(f"{number}-{shot}", Path(), label, (1, 1), False) for shot, label in enumerate(group)]
        for number, group in enumerate(labels)
    ]


def counts(groups, record=frozenset()):
    return [Counter(photo.label for photo in part) for part in folds(groups, record, "abc")]


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([1] * 16, [3, 3, 3, 4, 3]),
        ([1, 1], [1, 1]),
        ([12, 4], [4, 12]),
        ([1, 9, 2, 4], [3, 4, 9]),
        ([24, 1, 1, 1], [3, 24]),
        ([16], []),
    ],
)
def test_the_first_fold_is_near_a_fifth_and_none_is_a_whole_class(sizes, expected):
    assert [part["a"] for part in counts(groups_of(*("a" * size for size in sizes)))] == expected


def test_each_fold_has_a_fifth_of_each_class():
    assert counts(groups_of(*"a" * 10, "bbb", "bb", "b", "bbb", "bbb", "bbb")) == [{"a": 2, "b": 3}] * 5
    assert counts(groups_of(*["abc"] * 10)) == [{"a": 2, "b": 2, "c": 2}] * 5


def test_a_second_round_holds_out_all_that_the_first_did():
    groups = groups_of(*"ab" * 20)
    first = folds(groups, frozenset(), "ab")[0]
    assert folds(groups, frozenset(photo.digest for (photo,) in groups if photo not in first), "ab") == [first]


@pytest.mark.parametrize("seed", range(40))
def test_no_group_is_cut_no_recorded_one_is_scored_and_every_class_is_left_to_train_on(seed):
    rng = random.Random(seed)
    mixed = [rng.choices(rng.sample("abc", rng.randint(1, 1 + seed % 3)), k=rng.randint(1, 6)) for _ in range(2 + seed)]
    groups = groups_of(*mixed)
    record = frozenset(rng.choice(group).digest for group in rng.sample(groups, seed % 4))

    def classes_without(part):
        return {photo.label for group in groups for photo in group if photo not in part}

    new = [group for group in groups if record.isdisjoint(photo.digest for photo in group)]
    scorable = [group for group in new if classes_without(group) == classes_without([])]
    parts = folds(groups, record, "abc")
    assert sorted(photo for part in parts for photo in part) == sorted(photo for group in scorable for photo in group)
    for part in parts:
        assert sorted(part) == sorted(photo for group in scorable if group[0] in part for photo in group)
        assert classes_without(part) == classes_without([])
