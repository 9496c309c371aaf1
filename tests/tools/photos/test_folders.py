import unicodedata

import pytest

from timm_refined.tools.photos.folders import read_splits


@pytest.fixture
def read(tmp_path):
    def read(*folders):
        for folder in folders:
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / "0.jpg").touch()
        return read_splits(tmp_path)

    return read


@pytest.mark.parametrize(
    "expected",
    [
        {"a/x": "x", "a/y/deep/er": "y", "b/x": "x", "b": None},
        {"a/images": None, "b/images": None},
        {"a/x": "x", "a/y": "y", "b/x": "x", "c/z": None},  # b's only subfolder is a group of a
        {"train/a/images": None, "train/b/images": None, "val/a": None, "val/b/images": None},
        {"train/a/x": "x", "train/b": None, "val/a/y": "y"},
        {"a/é": "é", "a/y": "y", f"b/{unicodedata.normalize('NFD', 'é')}": "é"},
        {"test_tube/x": "x", "test_tube/y": "y", "beaker/x": "x"},
        {"freight_train/x": "x", "freight_train/y": "y", "toy train/x": "x", "valve/y": "y"},
    ],
    ids=str,
)
def test_the_folder_below_the_class_is_the_group_unless_it_holds_the_whole_class(expected, read, tmp_path):
    groups = read(*expected).groups()
    assert {folder: groups.get(tmp_path / folder / "0.jpg") for folder in expected} == expected


@pytest.mark.parametrize(
    "names",
    [("Train_set", "Test_set"), ("seg_train", "seg_test"), ("TrainingData", "Final"), ("train2017", "val2017")],
    ids=str,
)
def test_splits_under_other_names_do_not_become_classes(names, read):
    with pytest.raises(ValueError, match="splits and not classes"):
        read(*(f"{name}/{label}" for name in names for label in ("cat", "dog")))


def test_a_test_folder_beside_the_classes_is_no_class(read):
    with pytest.raises(ValueError, match="splits and not classes"):
        read("cat", "dog", "test/cat", "test/dog")
