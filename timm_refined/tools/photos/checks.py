"""Which of the user's photos a model may train on, and which of a validation folder it may be scored on."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..config import Config, transparency
from ..notes import note, some
from .decode import read_photos
from .features import Features
from .folders import Splits, class_name
from .record import UNKNOWN, Record, read_record


class Photo(NamedTuple):
    digest: str  # first, so that photos sort by it
    path: Path
    label: str
    size: tuple[int, int]
    is_validation: bool


class CheckedPhotos(NamedTuple):
    training: list[Photo]  # in the order of their digests
    validation: list[Photo]
    left_out: list[str]  # the path of each, and the reason


def inherited_record(model: object, its_labels: Config, classes: list[str]) -> Record:
    """The photos that the model to start from has trained on. Unknown ones matter if it knows one of these classes."""
    record = read_record(model)
    if {class_name(str(name)) for name in its_labels.get("label_names", ())}.isdisjoint(classes):
        return record - {UNKNOWN}
    if UNKNOWN in record:
        note("the model to start from has no whole record of its photos, so the score is true only if these are new")
    return record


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


def _examine(splits: Splits, cfg: Config, features: Features | None) -> tuple[list[Photo], list[str]]:
    """The photos that can be decoded, and what is wrong with each other one."""

    def look_at(image: Image.Image) -> tuple[bool, Any]:
        vanishes = image.mode == "RGBA" and transparency(cfg) == "ignored" and _needs_a_ground(image)
        return vanishes, features.prepare(image) if features else None

    split_of = {path: split for split in splits.present for paths in split.classes.values() for path in paths}
    photos, drawings = [], []
    faults: list[str] = []
    for path, digest, size, (vanishes, image) in read_photos(
        list(split_of), look_at, lambda error: faults.append(str(error)), "reading photos"
    ):
        photos.append(Photo(digest, path, class_name(path.parent.name), size, split_of[path] is splits.validation))
        if vanishes:
            drawings.append(path)
        if features and not drawings:
            features.add(digest, image)
    if drawings:
        raise ValueError(
            f"training drops transparency, and would see a plain square in {some(drawings)}. "
            "Save such drawings on the ground that they will have in use, such as white"
        )
    return photos, faults


def _without_repeats(photos: list[Photo]) -> tuple[list[Photo], list[str]]:
    """Of equal photos in one class the first stays, which is a validation photo if any is. In two classes none does."""
    same_pixels = defaultdict(list)
    for photo in photos:
        same_pixels[photo.digest].append(photo)
    kept, faults = [], []
    for first, *others in same_pixels.values():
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
            "Remove the validation folder, and the photos to score will be chosen for you"
        )


def _say_what_is_left_out(splits: Splits, left_out: list[str]) -> None:
    for fault in left_out[:20]:
        note("left out %s", fault)
    if len(left_out) > 20:
        note("left out %d more", len(left_out) - 20)
    read = [split.folder for split in splits.present]
    beside = [] if read == [splits.root] else [path for path in splits.root.iterdir() if path.is_dir()]
    lists: dict[str, list[Any]] = {
        "left out as hidden, or as a link in a circle": [
            p for split in splits.present for p in split.files.passed_over
        ],
        "left out as no photos": [path for split in splits.present for path in split.files.others],
        "not used": sorted(set(beside) - set(read)),
    }
    for words, paths in lists.items():
        if paths:
            note("%s: %s", words, some(paths))


def check_photos(splits: Splits, record: Record, cfg: Config, features: Features | None) -> CheckedPhotos:
    """Decode each photo once, for a model with this config. `features` gets it on the way."""
    photos, unreadable = _examine(splits, cfg, features)
    _check_validation_is_no_copy(photos)
    photos, repeated = _without_repeats(photos)
    left_out = unreadable + repeated
    training = sorted(photo for photo in photos if not photo.is_validation)
    if lost := sorted(splits.train.classes.keys() - {photo.label for photo in training}):
        causes = some([fault for fault in left_out if fault.startswith(str(splits.train.classes[lost[0]][0].parent))])
        raise ValueError(f"the class {lost[0]} has no photo left to train on; add some, or remove the class. {causes}")
    validation = [photo for photo in photos if photo.is_validation and photo.digest not in record]
    known = [photo for photo in photos if photo.is_validation and photo.digest in record]
    left_out += [f"{photo.path}: the model to start from has trained on it" for photo in known]
    _say_what_is_left_out(splits, left_out)
    return CheckedPhotos(training, validation, left_out)
