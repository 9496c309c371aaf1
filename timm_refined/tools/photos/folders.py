"""Which photos a folder holds, their classes and their groups."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, NoReturn

from PIL import Image
from timm.data import is_img_extension
from timm.utils import natural_key

from ..images import ImageError
from ..notes import note, some

_TRAIN = ("train", "training")
_VALIDATION = ("validation", "val", "valid", "eval", "evaluation")  # the names that timm looks for
TEST = ("test", "testing")
_SPLIT = "(train|test|val|eval|dev|hold ?out)(ing|id|idation|uation)?( ?(set|data|dataset|images|photos|split))?"
_NO_CLASSES = ("test", "test1", "testing", "val", "validation", "eval", "evaluation")  # beside a folder train


@dataclass
class Files:
    """All that lies in and below a folder, in name order."""

    photos: list[str] = field(default_factory=list)  # by their extensions
    others: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # hidden photos and folders, and links that lead in a circle


def is_system_file(name: str) -> bool:
    """Whether Windows or macOS puts such a file into folders, and hides it."""
    return name.lower() in ("thumbs.db", "desktop.ini", ".ds_store") or name.startswith("._")


def _photo_suffixes() -> set[str]:
    formats = Image.registered_extensions()
    suffixes = {suffix for suffix, name in formats.items() if Image.MIME.get(name, "").startswith("image/")}
    return suffixes | {".heic", ".heif"}  # these need a plugin, but a phone's folder should get errors, not silence


def files_below(folder: str | Path, report: Callable[[ImageError], None]) -> Files:
    files, suffixes, visited = Files(), _photo_suffixes(), set()
    for root, folders, names in os.walk(folder, onerror=lambda e: report(ImageError(e.filename, e)), followlinks=True):
        visited.add(os.path.realpath(root))
        folders.sort()
        for name in folders.copy():
            if name.startswith(".") or os.path.realpath(Path(root, name)) in visited:
                folders.remove(name)
                files.passed_over.append(os.path.join(root, name))
        for name in sorted(names):
            path, suffix = os.path.join(root, name), os.path.splitext(name)[1].lower()
            if not name.startswith(".") and not is_system_file(name):
                (files.photos if suffix in suffixes else files.others).append(path)
            elif is_img_extension(suffix):
                files.passed_over.append(path)
    return files


def find_images(paths: Iterable[str | Path], report: Callable[[ImageError], None]) -> list[str]:
    """Files as given, and the photos in and below folders."""
    found = []
    for path in paths:
        images = files_below(path, report).photos if os.path.isdir(path) else [str(path)]
        if not images:
            report(ImageError(path, "no images in this folder"))
        found += images
    return found


def class_name(text: str) -> str:
    """macOS may store é as two characters, where other systems store one."""
    return unicodedata.normalize("NFC", text)


def in_timms_order(names: Iterable[str]) -> list[str]:
    """As train.py numbers folders, and by their characters where that ties."""
    return sorted(sorted(names), key=natural_key)


@dataclass
class ClassFolders:
    """A folder that has a folder for each class."""

    folder: Path
    files: Files
    classes: dict[str, list[Path]]  # the photos of each
    subfolders: dict[Path, str]  # for each photo that lies deeper, the name of the folder just below its class
    misplaced: list[Path]  # photos that lie in no class's folder
    without_photos: list[Path]  # folders that hold only other files, such as a camera's raw ones


class Splits(NamedTuple):
    root: Path
    train: ClassFolders
    validation: ClassFolders | None

    @property
    def present(self) -> list[ClassFolders]:
        """The validation folder comes first, so that of two equal photos its own counts."""
        return [self.validation, self.train] if self.validation else [self.train]

    def groups(self) -> dict[Path, str]:
        """The group of each photo that has one. A subfolder that holds all of its class, such as `images`, is none."""
        subfolders = {path: name for split in self.present for path, name in split.subfolders.items()}
        names_by_class: dict[str, set[str | None]] = defaultdict(set)
        groups = set()
        for label, paths in (item for split in self.present for item in split.classes.items()):
            names = {subfolders.get(path) for path in paths}
            names_by_class[label] |= names - {None}
            if len(names) > 1 or len(names_by_class[label]) > 1:
                groups |= names_by_class[label]
        return {path: name for path, name in subfolders.items() if name in groups}

    def shared_groups(self) -> list[str]:
        """Those that lie in both the training and the validation folder."""
        groups = self.groups()
        sides = [{groups[path] for path in split.subfolders if path in groups} for split in self.present]
        return sorted(sides[0] & sides[1]) if self.validation else []


def refuse(error: ImageError) -> NoReturn:
    raise error


def read_class_folders(folder: Path) -> ClassFolders:
    files = files_below(folder, refuse)
    classes: dict[str, list[Path]] = {}
    misplaced: list[Path] = []
    subfolders = {}
    for photo in map(Path, files.photos):
        place = [class_name(name) for name in photo.parts[len(folder.parts) : -1]]
        (classes.setdefault(place[0], []) if place else misplaced).append(photo)
        if len(place) > 1:
            subfolders[photo] = place[1]
    places = (Path(file).relative_to(folder).parts for file in files.others)
    names = sorted({parts[0] for parts in places if len(parts) > 1})
    without_photos = [folder / name for name in names if class_name(name) not in classes]
    return ClassFolders(folder, files, classes, subfolders, misplaced, without_photos)


def find_split(data_dir: Path, names: Sequence[str]) -> ClassFolders | None:
    """The first folder of such a name, in any case, that holds classes. One that holds photos is a class itself."""
    folders = sorted(path for path in data_dir.iterdir() if path.is_dir())
    candidates = (read_class_folders(path) for name in names for path in folders if path.name.lower() == name)
    return next((split for split in candidates if split.classes or split.without_photos), None)


def _check_are_not_splits(folders: ClassFolders) -> None:
    """`Train_set/cat` and `Test_set/cat` have the layout of two classes with groups, so only their names tell."""
    nested = [name for name, paths in folders.classes.items() if not folders.subfolders.keys().isdisjoint(paths)]
    words = {name: re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", name).lower().strip() for name in nested}
    found = {name: match[1] for name in nested if (match := re.search(rf"\b{_SPLIT}\b", words[name]))}
    # One such word within a longer name, as in test_tube, may be a class's.
    if len(set(found.values())) > 1 or any(re.fullmatch(_SPLIT, words[name]) for name in found):
        raise ValueError(
            f"by their names, {some(list(found))} in {folders.folder} are splits and not classes. "
            "Name the splits train and validation; if they are classes, give them other names"
        )


def find_splits(data_dir: Path) -> Splits:
    """The class folders in `train` and in any `validation`, or else those directly in `data_dir`."""
    if not data_dir.is_dir():
        raise ValueError(f"{data_dir} is not a folder")
    train, validation = find_split(data_dir, _TRAIN), find_split(data_dir, _VALIDATION)
    if validation and not train:
        raise ValueError(f"{data_dir} has a folder {validation.folder.name}, but none named train with class folders")
    if not train:
        train = read_class_folders(data_dir)
        _check_are_not_splits(train)
    return Splits(data_dir, train, validation)


def say_what_is_not_read(root: Path, splits: list[ClassFolders]) -> None:
    read = [split.folder for split in splits]
    beside = [] if read == [root] else [path for path in root.iterdir() if path.is_dir()]
    if hidden := [path for split in splits for path in split.files.passed_over]:
        note("left out as hidden, or as a link in a circle: %s", some(hidden))
    if others := [path for split in splits for path in split.files.others]:
        note("left out as no photos: %s", some(others))
    if unused := sorted(set(beside) - set(read)):
        note("not used: %s", some(unused))


def _check_are_classes(folders: ClassFolders) -> None:
    """`train` and `test`, or `train_images` and `test_images`, hold photos whose classes stand in some table."""
    names = {name.lower(): name for name in folders.classes}
    for train in [name for name in names if name.startswith("train")]:
        suffix = train.removeprefix("training").removeprefix("train")
        if others := [names[word + suffix] for word in _NO_CLASSES if word + suffix in names]:
            raise ValueError(
                f"{names[train]} and {others[0]} in {folders.folder} have no class folders. "
                f"Sort the photos into {folders.folder / 'train' / 'CLASS'}"
            )


def read_splits(data_dir: Path) -> Splits:
    """`find_splits`, for a folder that a model can be trained on."""
    splits = _, train, validation = find_splits(data_dir)
    _check_are_classes(train)
    for split in reversed(splits.present):
        if split.misplaced:
            example = split.folder / "CLASS"
            raise ValueError(f"{some(split.misplaced)} must lie in the folder of a class, as in {example}")
        if split.without_photos:
            raise ValueError(
                f"there are files but no photos in {some(split.without_photos)}, such as {_example_in(split)}. "
                "Save them as JPEG or PNG, or move the folder away"
            )
    if len(train.classes) < 2:
        raise ValueError(f"training needs photos of two classes or more, but {train.folder} has {len(train.classes)}")
    for name in validation.classes if validation else ():
        if name not in train.classes:
            raise ValueError(f"the class {name} has validation photos, but no training photos")
    return splits


def check_outside(path: Path, splits: Splits) -> None:
    """For what is about to be written."""
    if any(path.resolve().is_relative_to(split.folder.resolve()) for split in splits.present):
        raise ValueError(f"{path} would lie among the photos; choose another place")


def _example_in(split: ClassFolders) -> str:
    return next(file for file in split.files.others if Path(file).is_relative_to(split.without_photos[0]))
