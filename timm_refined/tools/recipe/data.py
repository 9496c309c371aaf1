"""From the user's folder to the folder and the classes that train.py is given."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from timm.utils import natural_key

from ..photos import ClassFolders, read_splits, some
from .copy import LEFT_OUT, SPLITS, check_place, is_copy, write_copy
from .mend import Photo, choose_photos, note


@dataclass
class Data:
    folder: Path
    splits: tuple[str, str]
    classes: Iterable[str]
    counts: tuple[int, int]  # of the training and the validation photos
    to_copy: list[Photo] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    def settings(self) -> dict[str, Any]:
        names = sorted(sorted(self.classes), key=natural_key)  # timm's order, and by their characters where that ties
        return {
            "data_dir": str(self.folder.absolute()),
            "train_split": self.splits[0],
            "val_split": self.splits[1],
            "num_classes": len(names),
            "class_map": {name: index for index, name in enumerate(names)},
        }

    def write(self) -> None:
        """Make the copy, if the run needs one."""
        if self.to_copy:
            write_copy(self.folder, self.to_copy, self.left_out)
            note("train.py reads a copy in %s. Keep changing your own photos, and then run recipe again", self.folder)


def _folder_names(split: ClassFolders) -> set[str]:
    return {path.parent.name for paths in split.classes.values() for path in paths}


def _count(split: ClassFolders) -> int:
    return sum(map(len, split.classes.values()))


def as_it_is(data_dir: Path) -> Data:
    """For a benchmark, whose score must be that of the published data set."""
    train, validation = read_splits(data_dir)
    if not validation:
        raise ValueError(f"{data_dir} has no validation folder with photos. Add --prepare DIR to hold out a fifth")
    splits = (train.folder.name, validation.folder.name)
    return Data(data_dir, splits, _folder_names(train), (_count(train), _count(validation)))


def _say_what_differs(data_dir: Path, splits: list[ClassFolders], photos: list[Photo], left_out: list[str]) -> None:
    for fault in left_out[:20]:
        note("left out %s", fault)
    if len(left_out) > 20:
        note("left out %d more, which %s in the copy names", len(left_out) - 20, LEFT_OUT)
    read = [split.folder for split in splits]
    lists: dict[str, list[Any]] = {
        "turned upright, or saved as PNG for train.py": [photo.path for photo in photos if not photo.is_plain],
        "left out as hidden, or as a link in a circle": [path for split in splits for path in split.files.passed_over],
        "left out as no photos": [path for split in splits for path in split.files.others],
        "not used": [] if data_dir in read else sorted(set(filter(Path.is_dir, data_dir.iterdir())) - set(read)),
    }
    for words, paths in lists.items():
        if paths:
            note("%s: %s", words, some(paths))


def mended(data_dir: Path, copy: Path | None, always_copy: bool) -> Data:
    """The user's own folder if train.py reads just the chosen photos from it, and else a `copy`."""
    train, validation = read_splits(data_dir)
    photos, left_out = choose_photos(train, validation)
    splits = [train, validation] if validation else [train]
    _say_what_differs(data_dir, splits, photos, left_out)
    scored = sum(photo.is_validation for photo in photos)
    counts = (len(photos) - scored, scored)

    keeps_a_copy = always_copy or (copy and is_copy(copy) and copy.resolve() != data_dir.resolve())
    files_are_fine = all(photo.is_plain and photo.path.parent.name == photo.label for photo in photos)
    nothing_is_left_out = not left_out and not any(split.files.passed_over for split in splits)
    if validation and scored == _count(validation) and files_are_fine and nothing_is_left_out and not keeps_a_copy:
        return Data(data_dir, (train.folder.name, validation.folder.name), train.classes, counts)
    if not copy:
        raise ValueError("train.py needs a mended copy of these photos. Give --out FILE, beside which it is made")
    check_place(copy, data_dir)
    return Data(copy, SPLITS, train.classes, counts, photos, left_out)
