"""The lock file of a run, by which `train` sees that its photos are still those that `recipe` checked."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from ..files import write_whole
from ..notes import some
from .folders import class_name, find_splits
from .record import Record


def lock_path(config: Path, experiment: str) -> Path:
    return config.parent / f"{experiment}-photos.lock"


def _sizes(folder: str) -> dict[str, int]:
    """Of each photo, by its path within the folder. Copying the folder changes neither."""
    if not os.path.isdir(folder):
        raise ValueError(f"there is no {folder} here. Start in the folder where recipe ran, or run recipe again")
    photos = [photo for split in find_splits(Path(folder)).present for photo in split.files.photos]
    depth = len(Path(folder).parts)
    return {class_name("/".join(Path(photo).parts[depth:])): _size(photo) for photo in photos}


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.exists(path) else 0  # a link may lead nowhere


def write_lock(path: Path, folders: Iterable[Path], record: Record) -> None:
    sizes = {folder.as_posix(): _sizes(str(folder)) for folder in folders}
    write_whole(path, json.dumps({"folders": sizes, "trained_on": sorted(record)}).encode())


def _changes(folder: str, then: dict[str, int]) -> list[str]:
    now = _sizes(folder)
    classes_then, classes_now = ({path.rpartition("/")[0] for path in paths} for paths in (then, now))
    changes = {
        "new classes": classes_now - classes_then,
        "classes that have gone": classes_then - classes_now,
        "new photos": now.keys() - then.keys(),
        "photos that have gone": then.keys() - now.keys(),
        "changed photos": {path for path in then.keys() & now.keys() if then[path] != now[path]},
    }
    return [f"{words} in {folder}: {some(sorted(paths))}" for words, paths in changes.items() if paths]


def check_lock(path: Path) -> Record:
    """Returns the record of the run's training photos."""
    try:
        lock = json.loads(path.read_bytes())
        folders, record = lock["folders"].items(), frozenset(lock["trained_on"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged; run recipe again") from error
    if changes := [change for folder, sizes in folders for change in _changes(folder, sizes)]:
        raise ValueError("\n".join(["the photos are no longer those of this run, so run recipe again", *changes]))
    return record
