"""From the user's folder to the folder and the classes that train.py is given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...tools.config import Config
from ...tools.load.labels import read_class_map
from ...tools.notes import some
from ...tools.photos.checks import CheckedPhotos
from ...tools.photos.folders import ClassFolders, Splits, in_timms_order
from .copy import SPLITS, Copy, changed_sizes, check_place, is_copy


@dataclass(frozen=True)
class Data:
    splits: Splits
    classes: list[str]  # in the order of the model's outputs
    counts: tuple[int, int]  # of the training and the validation photos
    photos: CheckedPhotos | None = None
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
    train, validation = _counts(splits.train), _counts(splits.validation)
    classes = listed or in_timms_order(train)
    if missing := [name for name in classes if name not in train]:
        raise ValueError(f"the class map names {some(missing)}, which {splits.train.folder} lacks")
    counts = sum(train[name] for name in classes), sum(validation.get(name, 0) for name in classes)
    return Data(splits, classes, counts)


def _are_all_in_place(splits: Splits, photos: CheckedPhotos) -> bool:
    """Whether train.py would find just these photos in the user's own folder, each on its side and in its class."""
    if not splits.validation or photos.left_out or any(split.files.passed_over for split in splits.present):
        return False
    names_are_plain = all(photo.path.parent.name == photo.label for photo in photos.training + photos.validation)
    return names_are_plain and len(photos.validation) == len(splits.validation.files.photos)


def prepared(splits: Splits, photos: CheckedPhotos, cfg: Config, prepare: Path | None, out: Path | None) -> Data:
    """The user's own folder if it needs no change, and else a copy. An earlier copy is kept up to date."""
    classes, counts = in_timms_order(splits.train.classes), (len(photos.training), len(photos.validation))
    folder = prepare or (out.with_name(f"{out.stem}-photos") if out else None)
    sizes = changed_sizes(photos, cfg)
    has_a_copy = folder and is_copy(folder) and folder.resolve() != splits.root.resolve()
    if _are_all_in_place(splits, photos) and not (sizes or prepare or has_a_copy):
        return Data(splits, classes, counts, photos)
    if not folder:
        raise ValueError("train.py needs a prepared copy of these photos. Give --out FILE, beside which it is made")
    check_place(folder, [splits.root] if prepare else [split.folder for split in splits.present])
    return Data(splits, classes, counts, photos, Copy(folder, photos, sizes, cfg["interpolation"]))
