"""A photo in a class folder, known by its pixels and by its bytes."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from ..images import ORIGINAL, ImageError
from .decode import read_photos
from .folders import Splits

DIGEST = "[0-9a-f]{16}"


class Photo(NamedTuple):
    digest: str  # of its pixels. It comes first, so that photos sort by it.
    path: Path
    label: str
    size: tuple[int, int]  # the upright width and height
    is_validation: bool
    group: str | None = None  # the user's subfolder
    file_hash: str = ""  # which knows it under another decoder too, whose pixels may differ
    original: tuple[str, ...] = ()  # for a scaled photo in a run's copy, the digests of the one that it was made from

    @property
    def digests(self) -> set[str]:
        """All that it is known by."""
        return {self.digest, self.file_hash, *self.original} - {""}


def digest_of(image: Image.Image) -> str:
    """Of a decoded photo, so the same whatever the file's name, format and metadata."""
    digest = hashlib.sha256(repr(image.size).encode())
    digest.update(image.tobytes())
    return digest.hexdigest()[:16]


def hash_of_file(path: Path) -> str:
    """It is empty for what cannot be read, such as a link that leads nowhere."""
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path.is_file() else ""
    except OSError:
        return ""


def read_labelled(
    splits: Splits,
    work: Callable[[Image.Image], Any],
    report: Callable[[ImageError], None],
    paths: list[Path] | None = None,
) -> Iterator[tuple[Photo, Any]]:
    """Each photo of the class folders, or only those at `paths`, with what `work` makes of it."""
    groups = splits.groups()
    places = {
        path: (label, split is splits.validation)
        for split in splits.present
        for label, paths in split.classes.items()
        for path in paths
    }

    def read(path: Path, image: Image.Image) -> tuple[Photo, Any]:
        label, is_validation = places[path]
        original = tuple(re.findall(DIGEST, image.info[ORIGINAL]))
        photo = Photo(digest_of(image), path, label, image.size, is_validation, groups.get(path))
        return photo._replace(file_hash=hash_of_file(path), original=original), work(image)

    return read_photos(paths or list(places), read, report, "reading photos")


def in_two_classes(photos: list[Photo]) -> dict[Path, str]:
    """Each photo whose pixels lie in another class too, with that fault in words."""
    labels = defaultdict(set)
    for photo in photos:
        labels[photo.digest].add(photo.label)
    doubtful = [photo for photo in photos if len(labels[photo.digest]) > 1]
    return {
        photo.path: f"the same photo is in the classes {' and '.join(sorted(labels[photo.digest]))}"
        for photo in doubtful
    }


def repeats(photos: list[Photo]) -> dict[Photo, Photo]:
    """Each photo that has the pixels of an earlier one, with the first of those."""
    first = {photo.digest: photo for photo in reversed(photos)}
    return {photo: first[photo.digest] for photo in photos if first[photo.digest] is not photo}
