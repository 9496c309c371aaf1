"""A folder in which train.py finds exactly the chosen photos: upright, and no larger than the run can use."""

import math
import shutil
import warnings
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo
from timm.data import is_img_extension

from ...tools.config import Config
from ...tools.files import check_writable, staging
from ...tools.images import ORIGINAL, decode, flatten
from ...tools.notes import note, some
from ...tools.photos.checks import CheckedPhotos
from ...tools.photos.decode import in_threads
from ...tools.photos.folders import Splits, class_name, is_system_file
from ...tools.photos.listing import HIDDEN, LIST, Entry, read_list, write_list
from ...tools.photos.photo import Photo, hash_of_file
from ...tools.runs import LOCKS, check_not_in_use

SPLITS = ("train", "validation")
MAX_ZOOM = 2  # a photo that is more than so many times the input's size is scaled down


class Copy(NamedTuple):
    folder: Path
    photos: CheckedPhotos
    cfg: Config  # the model's preprocessing, and the `scale` of the run's crops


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


def check_place(copy: Path, photo_folders: list[Path]) -> None:
    """A copy replaces its folder whole, so that may hold nothing of the user's."""
    check_writable(copy)
    place = copy.resolve()
    if any(place.is_relative_to(each.resolve()) or each.resolve().is_relative_to(place) for each in photo_folders):
        raise ValueError(f"a copy in {copy} would lie among your photos, which are never changed; give --prepare DIR")
    check_not_in_use(copy)
    ours = {class_name(entry.copy) for entry in read_list(copy)}
    if ours:
        ours |= {LIST, "left-out.txt"}  # a copy of release 0.5.0 has that too
    files = [path for path in copy.rglob("*") if path.is_symlink() or not path.is_dir()]
    files = [path for path in files if not is_system_file(path.name) and not path.match(LOCKS)]
    if foreign := [path for path in files if class_name(path.relative_to(copy).as_posix()) not in ours]:
        raise ValueError(
            f"{copy} is for the run's copy of the photos, but recipe did not write {some(foreign[:3])}. "
            "Move what you need out of that folder and delete it, or give --prepare another folder"
        )


def _places(photos: list[Photo], sizes: dict[Photo, tuple[int, int]]) -> dict[str, Photo]:
    """Each photo by its path within the copy. No two differ only in case, which some disks ignore."""
    places, taken = {}, set()
    for photo in photos:
        folder, name = f"{SPLITS[photo.is_validation]}/{photo.label}", class_name(photo.path.name)
        name = f"{Path(name).stem}.png" if photo in sizes else name
        if f"{folder}/{name}".lower() in taken:  # as the photos of two subfolders may well be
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


def _write_photo(photo: Photo, new: Path, place: str, size: tuple[int, int] | None, interpolation: str) -> Entry:
    digests = " ".join(sorted(photo.digests))
    if size:
        text = PngInfo()
        text.add_text(ORIGINAL, digests)
        image = flatten(decode(photo.path), transparency="ignored")
        image.resize(size, Image.Resampling[interpolation.upper()]).save(new / place, compress_level=1, pnginfo=text)
    else:
        shutil.copyfile(photo.path, new / place)
    return Entry(place, photo.path.as_posix(), "", photo.file_hash, hash_of_file(new / place), digests)


def write_copy(copy: Copy, splits: Splits) -> list[Entry]:
    """Replace the folder once the new one is whole. Returns its list."""
    photos = copy.photos.training + copy.photos.validation
    new_sizes = {photo: _new_size(photo, copy.cfg) for photo in photos}
    sizes = {photo: size or photo.size for photo, size in new_sizes.items() if size or not _is_plain(photo.path)}
    places = _places(photos, sizes)
    with staging(copy.folder.resolve().parent) as temporary:
        new = temporary / "new"
        for folder in {(new / place).parent for place in places}:
            folder.mkdir(parents=True)

        def write(place: str) -> Entry:
            return _write_photo(places[place], new, place, sizes.get(places[place]), copy.cfg["interpolation"])

        entries = list(in_threads(write, [*places], "copying"))
        entries += [Entry("", path.as_posix(), why, hash_of_file(path)) for path, why in copy.photos.left_out.items()]
        entries += [Entry("", path, HIDDEN) for split in splits.present for path in split.files.passed_over]
        write_list(new, [entry._replace(folder=splits.root.as_posix()) for entry in entries])
        check_not_in_use(copy.folder)  # time has passed
        _swap(new, copy.folder.resolve(), temporary / "old")
    note("train.py reads a copy in %s, where %s accounts for each photo", copy.folder, LIST)
    return entries
