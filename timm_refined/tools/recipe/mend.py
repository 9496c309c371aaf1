"""Which of the user's photos a run trains on and which it is scored on, so that the score is true."""

import hashlib
import logging
import warnings
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image
from timm.data import is_img_extension
from tqdm import tqdm

from ..images import ImageError, open_image
from ..photos import ClassFolders, some

HELD_OUT_SHARE = 0.2
note = logging.getLogger("timm_refined").warning


class Photo(NamedTuple):
    path: Path
    label: str
    digest: str  # of its bytes
    is_validation: bool
    is_plain: bool  # whether train.py sees the file as `predict` does


def _is_plain(path: Path) -> bool:
    """train.py skips most formats, ignores the EXIF tag that turns a photo, and has Pillow's limit on metadata."""
    if not is_img_extension(path.suffix.lower()):
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(path) as image:
                return image.getexif().get(ExifTags.Base.Orientation) not in range(2, 9)
    except Exception:  # decoders raise many kinds
        return False


def _needs_a_ground(image: Image.Image) -> bool:
    """Whether this is a drawing in the colour that its transparent ground has once the alpha channel is dropped."""
    alpha = np.asarray(image.getchannel("A"))
    is_ground = alpha < (int(alpha.min()) + int(alpha.max())) / 2
    if is_ground.mean() < 0.05:  # such as round corners
        return False
    colours = np.asarray(image)[..., :3]
    ground = np.median(colours[is_ground], axis=0).astype(np.int16)
    is_like_ground = np.abs(colours[~is_ground] - ground).max(axis=1) < 16
    return bool(is_like_ground.mean() > 0.9)


def _examine(train: ClassFolders, validation: ClassFolders | None) -> tuple[list[Photo], list[str]]:
    """The photos that can be decoded, and what is wrong with each other one."""
    splits = [validation, train] if validation else [train]
    listed = [(path, label, split) for split in splits for label, paths in split.classes.items() for path in paths]
    photos, faults, drawings = [], [], []
    for path, label, split in tqdm(listed, "checking photos", leave=False, disable=None):
        try:
            if _needs_a_ground(open_image(path, "RGBA", transparency="ignored")):
                drawings.append(path)
        except ImageError as error:
            faults.append(str(error))
            continue
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        photos.append(Photo(path, label, digest, split is validation, _is_plain(path)))
    if drawings:
        raise ValueError(
            f"train.py drops transparency, and would see a plain square in {some(drawings)}. "
            "Save such drawings on the ground that they will have in use, such as white"
        )
    return photos, faults


def _without_repeats(photos: list[Photo]) -> tuple[list[Photo], list[str]]:
    """Of equal files in one class the first stays, which is a validation photo if any is. In two classes none does."""
    same_bytes = defaultdict(list)
    for photo in photos:
        same_bytes[photo.digest].append(photo)
    kept, faults = [], []
    for first, *others in same_bytes.values():
        if labels := sorted({other.label for other in others} - {first.label}):
            classes = " and ".join([first.label, *labels])
            faults += [f"{photo.path}: the same photo is in the classes {classes}" for photo in (first, *others)]
        else:
            kept.append(first)
            faults += [f"{other.path}: the same photo as {first.path}" for other in others]
    return kept, faults


def _check_validation_is_no_copy(photos: list[Photo]) -> None:
    scored = {photo.digest for photo in photos if photo.is_validation}
    trained = [photo for photo in photos if not photo.is_validation]
    shared = [photo.path for photo in trained if photo.digest in scored]
    if len(shared) > len(trained) / 2:
        raise ValueError(
            f"{len(shared):,} of the {len(trained):,} training photos are validation photos too: {some(shared)}. "
            "Remove the validation folder, and a fifth of the photos will be held out"
        )


def _hold_out(photos: list[Photo]) -> list[Photo]:
    """The photos of one class. A photo's side follows from its bytes, so it stays there when others come and go."""
    by_hash = sorted(photos, key=lambda photo: photo.digest)
    count = sum(int(photo.digest, 16) < HELD_OUT_SHARE * 2**256 for photo in by_hash)
    count = min(max(count, 1), len(photos) - 1)  # at least one on each side
    return [photo._replace(is_validation=rank < count) for rank, photo in enumerate(by_hash)]


def _with_validation_photos(photos: list[Photo], train: ClassFolders) -> list[Photo]:
    """Hold out photos of each class that has none to be scored on."""
    classes: dict[str, list[Photo]] = {label: [] for label in train.classes}
    for photo in photos:
        classes[photo.label].append(photo)
    unscored = [label for label, members in classes.items() if not any(photo.is_validation for photo in members)]
    for label in unscored:
        classes[label] = _hold_out(classes[label])
    if single := [label for label in unscored if len(classes[label]) == 1]:
        note("the score leaves out the classes that have only one photo: %s", some(single))
    if held_out := [label for label in unscored if len(classes[label]) > 1]:
        note("held out about a fifth of the classes that had no validation photos: %s", some(held_out))
    return [photo for members in classes.values() for photo in members]


def choose_photos(train: ClassFolders, validation: ClassFolders | None) -> tuple[list[Photo], list[str]]:
    """The photos of a run, and for each one that is left out its path and the reason."""
    photos, unreadable = _examine(train, validation)
    _check_validation_is_no_copy(photos)
    photos, repeated = _without_repeats(photos)
    left_out = unreadable + repeated
    if lost := sorted(train.classes.keys() - {photo.label for photo in photos if not photo.is_validation}):
        causes = some([fault for fault in left_out if fault.startswith(str(train.classes[lost[0]][0].parent))])
        raise ValueError(f"the class {lost[0]} has no photo left to train on; add some, or remove the class. {causes}")
    photos = _with_validation_photos(photos, train)
    if not any(photo.is_validation for photo in photos):
        raise ValueError("no class has a second photo to hold out; add more photos")
    return photos, left_out
