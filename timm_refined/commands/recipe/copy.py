"""A folder in which train.py finds exactly the chosen photos: upright, and no larger than the run can use."""

import csv
import math
import os
import shutil
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from PIL import ExifTags, Image
from timm.data import is_img_extension

from ...tools.config import Config
from ...tools.files import check_writable, staging
from ...tools.images import decode, flatten
from ...tools.notes import note, some
from ...tools.photos.checks import CheckedPhotos, Photo
from ...tools.photos.decode import digest_of, in_threads
from ...tools.photos.folders import class_name, is_system_file

ORIGINALS, LEFT_OUT = "originals.csv", "left-out.txt"
SPLITS = ("train", "validation")
MAX_ZOOM = 2  # a photo that is more than so many times the input's size is scaled down
_TEXT: dict[str, Any] = {"encoding": "utf-8-sig", "errors": "surrogateescape", "newline": ""}


class Copy(NamedTuple):
    folder: Path
    photos: CheckedPhotos
    sizes: dict[Photo, tuple[int, int]]  # the width and height of each photo that is saved anew
    interpolation: str


def is_copy(folder: Path) -> bool:
    return (folder / ORIGINALS).is_file()


def _is_plain(path: Path) -> bool:
    """train.py skips most formats, ignores the EXIF tag that turns a photo, and has Pillow's limit on metadata."""
    if not is_img_extension(path.suffix.lower()):
        return False
    try:
        with warnings.catch_warnings(), Image.open(path) as image:
            warnings.simplefilter("ignore")
            return image.getexif().get(ExifTags.Base.Orientation) not in range(2, 9)
    except Exception:  # decoders raise many kinds
        return False


def _new_size(photo: Photo, cfg: Config) -> tuple[int, int] | None:
    """The width and height of a photo's copy, or None if it suits the run as it is."""
    (width, height), (_, input_height, input_width) = photo.size, cfg["input_size"]
    zooms = (width / input_width, height / input_height)
    # A squashed photo is saved in the input's shape, since train.py would crop it to that.
    is_squashed = cfg["crop_mode"] == "squash"
    if min(zooms) <= max(MAX_ZOOM, 1 / cfg["crop_pct"]) and not (is_squashed and not math.isclose(*zooms)):
        return None
    zoom = 1 / cfg["crop_pct"]  # so that validation gets the very pixels that `predict` gets
    if not photo.is_validation:
        for_crops = 1 / math.sqrt(cfg["scale"][0]) if cfg["scale"] else MAX_ZOOM
        zoom = min(max(zoom, for_crops), max(zooms))
    if is_squashed:
        return max(1, int(input_width * zoom)), max(1, int(input_height * zoom))
    return max(1, round(width * zoom / min(zooms))), max(1, round(height * zoom / min(zooms)))


def changed_sizes(photos: CheckedPhotos, cfg: Config) -> dict[Photo, tuple[int, int]]:
    """The photos that must be saved anew. `cfg` has the model's preprocessing, and the `scale` of the run's crops."""
    sizes = {photo: _new_size(photo, cfg) for photo in photos.training + photos.validation}
    return {photo: size or photo.size for photo, size in sizes.items() if size or not _is_plain(photo.path)}


def check_place(copy: Path, photo_folders: list[Path]) -> None:
    """A copy replaces its folder whole, so that may hold nothing of the user's."""
    check_writable(copy)
    place = copy.resolve()
    if any(place.is_relative_to(each.resolve()) or each.resolve().is_relative_to(place) for each in photo_folders):
        raise ValueError(f"a copy in {copy} would lie among your photos, which are never changed; give --prepare DIR")
    ours = set()
    if is_copy(copy):
        with open(copy / ORIGINALS, **_TEXT) as file:
            ours = {ORIGINALS, LEFT_OUT, *(class_name(row[0]) for row in csv.reader(file) if row)}
    files = [path for path in copy.rglob("*") if path.is_symlink() or not path.is_dir()]
    files = [path for path in files if not is_system_file(path.name)]
    if foreign := [path for path in files if class_name(path.relative_to(copy).as_posix()) not in ours]:
        raise ValueError(
            f"{copy} is for the run's copy of the photos, but recipe did not write {some(foreign[:3])}. "
            "Move what you need out of that folder and delete it, or give --prepare another folder"
        )


def _places(copy: Copy) -> dict[str, Photo]:
    """Each photo by its path within the copy. No two differ only in case, which some disks ignore."""
    places, taken = {}, set()
    for photo in copy.photos.training + copy.photos.validation:
        folder, name = f"{SPLITS[photo.is_validation]}/{photo.label}", class_name(photo.path.name)
        name = f"{Path(name).stem}.png" if photo in copy.sizes else name
        if f"{folder}/{name}".lower() in taken:
            name = f"{photo.digest}{Path(name).suffix}"
        places[f"{folder}/{name}"] = photo
        taken.add(f"{folder}/{name}".lower())
    return places


def _swap(new: Path, copy: Path, old: Path) -> None:
    try:
        if copy.exists():
            copy.rename(old)
        new.rename(copy)
    finally:
        if old.exists() and not copy.exists():
            old.rename(copy)


def _write_photo(photo: Photo, path: Path, copy: Copy) -> str:
    """Returns the digest of what was written."""
    if photo not in copy.sizes:
        shutil.copyfile(photo.path, path)
        return photo.digest
    image = flatten(decode(photo.path), transparency="ignored")
    image = image.resize(copy.sizes[photo], Image.Resampling[copy.interpolation.upper()])
    image.save(path, compress_level=1)
    return digest_of(image)


def write_copy(copy: Copy) -> set[str]:
    """Replace the folder once the new one is whole. Returns the digests of its training photos."""
    places = _places(copy)
    with staging(copy.folder.resolve().parent) as temporary:
        new = temporary / "new"
        for folder in {(new / place).parent for place in places}:
            folder.mkdir(parents=True)
        digests = list(in_threads(lambda place: _write_photo(places[place], new / place, copy), [*places], "copying"))
        with open(new / ORIGINALS, "w", **_TEXT) as file:
            csv.writer(file).writerows([("copy", "original"), *((place, each.path) for place, each in places.items())])
        (new / LEFT_OUT).write_bytes(os.fsencode("".join(f"{line}\n" for line in copy.photos.left_out)))
        _swap(new, copy.folder.resolve(), temporary / "old")
    note("train.py reads a copy in %s, where %s and %s account for each photo", copy.folder, ORIGINALS, LEFT_OUT)
    return {digest for digest, photo in zip(digests, places.values(), strict=True) if not photo.is_validation}
