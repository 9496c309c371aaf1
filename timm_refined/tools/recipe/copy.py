"""A folder in which train.py finds exactly the chosen photos: links to the user's files, and mended PNG files."""

import json
import os
from pathlib import Path

from timm.data import is_img_extension
from tqdm import tqdm

from ..files import check_writable, write_whole
from ..images import open_image
from ..photos import some
from .mend import Photo

RECORD = ".timm-refined-copy.json"  # for each mended file, the digest of its original. It is null while one is written.
LEFT_OUT = "left-out.txt"
SPLITS = ("train", "validation")


def is_copy(folder: Path) -> bool:
    return (folder / RECORD).is_file()


def check_place(copy: Path, data_dir: Path) -> None:
    check_writable(copy)
    if copy.resolve().is_relative_to(data_dir.resolve()) or data_dir.resolve().is_relative_to(copy.resolve()):
        raise ValueError(f"a copy in {copy} would lie among your photos, which are never changed; give --prepare DIR")
    visible = copy.exists() and any(not path.name.startswith(".") for path in copy.iterdir())
    if visible and not is_copy(copy):
        raise ValueError(f"{copy} is not empty, and is no copy that recipe keeps; give --prepare another folder")


def _places(photos: list[Photo]) -> dict[str, Photo]:
    """Each photo by its path within the copy."""
    places: dict[str, Photo] = {}
    for photo in photos:
        place = f"{SPLITS[photo.is_validation]}/{photo.label}/{photo.path.name}"
        place += "" if photo.is_plain else ".png"
        while place in places:
            place += ".png"
        places[place] = photo
    return places


def _entries(copy: Path) -> list[Path]:
    """The files and links in both splits, without following any link."""
    entries = [copy / split for split in SPLITS if (copy / split).is_symlink()]
    for split in SPLITS:
        for root, folders, files in os.walk(copy / split):
            entries += [Path(root, name) for name in files]
            entries += [Path(root, name) for name in folders if Path(root, name).is_symlink()]
    return entries


def _clear(copy: Path, mended: dict[str, str | None], kept: set[str]) -> None:
    """Remove what an earlier call made, apart from the mended files that are `kept`."""
    ours, foreign = [], []
    for path in _entries(copy):
        place = path.relative_to(copy).as_posix()
        if path.is_dir():
            foreign.append(path)
        elif path.is_symlink() or place in mended or path.name.startswith("._"):  # macOS adds the last kind
            ours += [] if place in kept else [path]
        elif is_img_extension(path.suffix.lower()):
            foreign.append(path)
    if foreign:
        raise ValueError(f"recipe did not put {some(foreign)} into its copy; move them to your photos")
    for path in ours:
        path.unlink()
    for folder in [folder for split in SPLITS for folder in copy.glob(f"{split}/*/")]:
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


def write_copy(copy: Path, photos: list[Photo], left_out: list[str]) -> None:
    """Make `copy` match the photos, whatever an earlier call or a stopped one left in it."""
    places = _places(photos)
    mended: dict[str, str | None] = {place: photo.digest for place, photo in places.items() if not photo.is_plain}
    earlier = json.loads((copy / RECORD).read_bytes()) if is_copy(copy) else {}
    kept = {place for place, digest in mended.items() if earlier.get(place) == digest and (copy / place).is_file()}
    _clear(copy, earlier, kept)

    so_far = {place: digest if place in kept else None for place, digest in mended.items()}
    write_whole(copy / RECORD, json.dumps(so_far).encode())
    for place, photo in tqdm(places.items(), "copying photos", leave=False, disable=None):
        (copy / place).parent.mkdir(parents=True, exist_ok=True)
        if photo.is_plain:
            (copy / place).symlink_to(photo.path.absolute())
        elif place not in kept:  # without loss, so that train.py gets the very pixels that `predict` gets
            open_image(photo.path, transparency="ignored").save(copy / place, compress_level=1)
    write_whole(copy / LEFT_OUT, os.fsencode("".join(f"{line}\n" for line in left_out)))
    write_whole(copy / RECORD, json.dumps(mended).encode())
