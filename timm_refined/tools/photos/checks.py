"""Which of the user's photos a model may train on, and which of a validation folder it may be scored on."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..config import Config, transparency
from ..images import ImageError
from ..notes import note, some
from .features import PhotoOutputs
from .folders import Splits, say_what_is_not_read
from .photo import Photo, in_two_classes, read_labelled, repeats
from .record import Record


class CheckedPhotos(NamedTuple):
    training: list[Photo]  # in the order of their digests
    validation: list[Photo]
    left_out: dict[Path, str]  # the reason for each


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


def _examine(splits: Splits, cfg: Config, features: PhotoOutputs | None) -> tuple[list[Photo], dict[Path, str]]:
    """The photos that can be decoded, and what is wrong with each other one."""

    def look_at(image: Image.Image) -> tuple[bool, Any]:
        vanishes = image.mode == "RGBA" and transparency(cfg) == "ignored" and _needs_a_ground(image)
        return vanishes, features.prepare(image) if features else None

    photos, drawings = [], []
    errors: list[ImageError] = []
    for photo, (vanishes, image) in read_labelled(splits, look_at, errors.append):
        photos.append(photo)
        if vanishes:
            drawings.append(photo.path)
        if features and not drawings:
            features.add(photo.digest, image)
    if drawings:
        raise ValueError(
            f"training drops transparency, and would see a plain square in {some(drawings)}. Give `fit` the flag "
            "--transparency white, or save such drawings on the ground that they will have in use"
        )
    return photos, {Path(error.path): error.cause for error in errors}


def _check_validation_is_no_copy(photos: list[Photo]) -> None:
    scored = {photo.digest for photo in photos if photo.is_validation}
    trained = [photo for photo in photos if not photo.is_validation]
    shared = [photo.path for photo in trained if photo.digest in scored]
    if len(shared) > len(trained) / 2:
        raise ValueError(
            f"{len(shared):,} of the {len(trained):,} training photos are validation photos too: {some(shared)}. "
            "Remove the validation folder, and the photos to score will be chosen for you"
        )


def in_words(left_out: dict[Path, str]) -> list[str]:
    return [f"{path}: {reason}" for path, reason in left_out.items()]


def check_photos(splits: Splits, record: Record, cfg: Config, features: PhotoOutputs | None) -> CheckedPhotos:
    """Decode each photo once, for a model with this config. `features` gets it on the way."""
    photos, left_out = _examine(splits, cfg, features)
    _check_validation_is_no_copy(photos)
    # Of equal photos in one class the first stays, which is a validation photo if any is. In two classes none does.
    left_out |= {photo.path: f"the same photo as {first.path}" for photo, first in repeats(photos).items()}
    left_out |= in_two_classes(photos)
    known = [photo for photo in photos if photo.is_validation and photo.digests & record]
    left_out |= {photo.path: "the model to start from has trained on it" for photo in known}
    kept = sorted(photo for photo in photos if photo.path not in left_out)

    training = [photo for photo in kept if not photo.is_validation]
    if lost := sorted(splits.train.classes.keys() - {photo.label for photo in training}):
        causes = some(in_words({path: left_out[path] for path in splits.train.classes[lost[0]]}))
        raise ValueError(f"the class {lost[0]} has no photo left to train on; add some, or remove the class. {causes}")
    for fault in in_words(left_out)[:20]:
        note("left out %s", fault)
    if len(left_out) > 20:
        note("left out %d more", len(left_out) - 20)
    say_what_is_not_read(splits.root, splits.present)
    return CheckedPhotos(training, [photo for photo in kept if photo.is_validation], left_out)
