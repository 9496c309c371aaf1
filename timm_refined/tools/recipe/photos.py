"""The user's class folders: what would mislead train.py in them, and a copy that does not."""

import os
import random
import shutil
import warnings
from pathlib import Path
from typing import NamedTuple, NoReturn

from PIL import ExifTags, Image
from timm.data import is_img_extension
from timm.utils import natural_key
from tqdm import tqdm

from ..files import check_writable, staging
from ..images import ImageError, check_header, open_image, photos_below

_TRAIN = ("train", "training")
_VALIDATION = ("validation", "val", "valid", "eval", "evaluation")  # the names that timm looks for
Split = dict[str, list[Path]]  # the photos of each class


class Photos(NamedTuple):
    train: Split
    validation: Split
    train_name: str
    validation_name: str

    @property
    def class_map(self) -> dict[str, int]:
        """In timm's order. Names that it ranks alike, as `Cat` and `cat`, go by their characters."""
        names = sorted(sorted(self.train), key=natural_key)
        return {name: index for index, name in enumerate(names)}


def _fail(error: ImageError) -> NoReturn:
    raise error


def _read_split(folder: Path) -> Split:
    split: Split = {}
    for photo in map(Path, photos_below(folder, _fail)):
        if photo.parent.parent != folder:
            raise ValueError(f"{photo} must lie directly in the folder of its class, as in {folder / 'CLASS'}")
        split.setdefault(photo.parent.name, []).append(photo)
    return split


def find_photos(data_dir: Path) -> Photos:
    """Class folders in `train` and `validation`, or directly in `data_dir`."""
    if not data_dir.is_dir():
        raise ValueError(f"{data_dir} is not a folder")
    train_name = next((name for name in _TRAIN if (data_dir / name).is_dir()), "")
    validation_name = next((name for name in _VALIDATION if (data_dir / name).is_dir()), "")
    if validation_name and not train_name:
        raise ValueError(f"{data_dir} has a folder {validation_name}, but none named train")
    train = _read_split(data_dir / train_name)
    validation = _read_split(data_dir / validation_name) if validation_name else {}
    if len(train) < 2:
        raise ValueError(f"training needs photos of two classes or more, but {data_dir / train_name} has {len(train)}")
    for name in validation:
        if name not in train:
            raise ValueError(f"the class {name} has validation photos, but no training photos")
    return Photos(train, validation, train_name, validation_name)


def _fault(photo: Path) -> str | None:
    """Why train.py would not see this photo as `predict` does, going by its header."""
    if not is_img_extension(photo.suffix.lower()):
        return "is of a format that train.py skips"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(photo) as image:
                check_header(image)
                orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception as error:  # decoders raise many kinds
        open_image(photo)  # this raises where a copy could not mend it
        return f"is a file that train.py cannot open ({error})"
    if orientation in range(2, 9):
        return "lies sideways or mirrored under an EXIF tag, which train.py ignores"
    return None


def check_photos(photos: Photos, data_dir: Path) -> None:
    advice = "Add --prepare DIR to train on"
    if not photos.validation:
        raise ValueError(
            f"{data_dir} has no validation folder with photos, so train.py would score the training photos. "
            f"{advice} a copy that holds out a fifth"
        )
    paths = [path for split in (photos.train, photos.validation) for paths in split.values() for path in paths]
    for photo in tqdm(paths, "checking photos", leave=False, disable=None):
        if fault := _fault(photo):
            raise ValueError(f"{photo} {fault}. {advice} a mended copy")


def _hold_out(photos: Split) -> tuple[Split, Split]:
    """A seeded fifth of each class. A class of one photo keeps it for training."""
    generator = random.Random(0)
    train, validation = {}, {}
    for name, paths in photos.items():
        shuffled = generator.sample(paths, len(paths))
        count = max(1, round(len(paths) / 5)) if len(paths) > 1 else 0
        validation[name], train[name] = shuffled[:count], shuffled[count:]
    if not any(validation.values()):
        raise ValueError("no class has a second photo to hold out")
    return train, validation


def _copy(photo: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if _fault(photo) is None:
        shutil.copyfile(photo, folder / photo.name)
        return
    name = photo.name
    if not is_img_extension(photo.suffix.lower()):
        name += ".png"
        while photo.with_name(name).exists():
            name += ".png"
    open_image(photo, transparency="ignored").save(folder / name, quality=95, subsampling=0)


def prepare_photos(photos: Photos, data_dir: Path, copy: Path) -> None:
    """Write an upright copy, with the folders `train` and `validation`."""
    check_writable(copy)
    if copy.resolve().is_relative_to(data_dir.resolve()):
        raise ValueError(f"{copy} lies among your photos, which are never changed; choose another folder")
    if copy.exists() and any(copy.iterdir()):
        raise ValueError(f"{copy} is not empty. If it is the copy, give it as --data-dir, without --prepare")
    train, validation = (photos.train, photos.validation) if photos.validation else _hold_out(photos.train)
    with staging(copy) as new:
        for split_name, split in {"train": train, "validation": validation}.items():
            for name, paths in tqdm(split.items(), f"copying {split_name}", leave=False, disable=None):
                for photo in paths:
                    _copy(photo, new / split_name / name)
        for split_name in ("train", "validation"):
            os.replace(new / split_name, copy / split_name)
