"""From the user's folder to the folder and the classes that train.py is given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...tools.load.labels import read_class_map
from ...tools.notes import some
from ...tools.photos.folders import ClassFolders, Splits, in_timms_order
from .copy import SPLITS, Copy


@dataclass(frozen=True)
class Data:
    splits: Splits
    classes: list[str]  # in the order of the model's outputs
    counts: tuple[int, int]  # of the training and the validation photos
    copy: Copy | None = None

    def folder_settings(self) -> dict[str, Any]:
        train, validation = SPLITS if self.copy else (split.folder.name for split in reversed(self.splits.present))
        folder = self.copy.folder if self.copy else self.splits.root
        return {"data_dir": folder.as_posix(), "train_split": train, "val_split": validation}


def listed_classes(class_map: Path) -> list[str]:
    index_of = read_class_map(class_map)
    if not index_of or set(index_of.values()) != set(range(len(index_of))):
        raise ValueError(f"the class map {class_map} must name one folder on each line")
    return sorted(index_of, key=index_of.__getitem__)


def _counts(split: ClassFolders) -> dict[str, int]:
    """The number of photos in each class, by the very characters of its folder's name."""
    return {paths[0].parent.name: len(paths) for paths in split.classes.values()}


def as_it_is(splits: Splits, listed: list[str] | None) -> Data:
    """For a benchmark, with all its classes or with those that are `listed`."""
    if not splits.validation:
        raise ValueError(f"{splits.root} has no validation folder with photos. Add --prepare DIR to hold out a fifth")
    if nested := [*splits.train.subfolders, *splits.validation.subfolders]:
        raise ValueError(f"train.py would take the folder of {nested[0]} for its class. Add --prepare DIR for a copy")
    train, validation = _counts(splits.train), _counts(splits.validation)
    classes = listed or in_timms_order(train)
    if missing := [name for name in classes if name not in train]:
        raise ValueError(f"the class map names {some(missing)}, which {splits.train.folder} lacks")
    counts = sum(train[name] for name in classes), sum(validation.get(name, 0) for name in classes)
    return Data(splits, classes, counts)
