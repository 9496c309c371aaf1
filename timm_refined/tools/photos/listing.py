"""The list in a run's copy of the photos. It accounts for each photo that `recipe` found."""

import csv
import re
from pathlib import Path
from typing import Any, NamedTuple

from ..notes import some
from .decode import in_threads
from .folders import class_name, files_below, find_splits, refuse
from .photo import DIGEST, hash_of_file
from .record import Record

LIST = "originals.csv"
HIDDEN = "it is hidden, or a link in a circle"
_TEXT: dict[str, Any] = {"encoding": "utf-8-sig", "errors": "surrogateescape", "newline": ""}


class Entry(NamedTuple):
    copy: str  # its path within the copy, unless it was left out
    original: str
    left_out: str = ""  # the reason
    hash: str = ""  # of the original's bytes
    copy_hash: str = ""
    digests: str = ""  # all that the original is known by
    folder: str = ""  # that the user gave


def write_list(copy: Path, entries: list[Entry]) -> None:
    with open(copy / LIST, "w", **_TEXT) as file:
        csv.writer(file).writerows([Entry._fields, *entries])


def read_list(copy: Path) -> list[Entry]:
    """It is empty for a folder that is no copy. The entries of release 0.5.0 have only the two paths."""
    if not (copy / LIST).is_file():
        return []
    with open(copy / LIST, **_TEXT) as file:
        header, *rows = [row for row in csv.reader(file) if any(row)] or [[]]
    if tuple(header) in (Entry._fields, Entry._fields[:2]) and rows and all(len(row) == len(header) for row in rows):
        entries = [Entry(*row) for row in rows]
        if all(
            re.fullmatch(f"({DIGEST} )+{DIGEST}", f"{entry.digests} {entry.copy_hash}")
            for entry in entries
            if entry.copy and entry.folder
        ):
            return entries
    raise ValueError(
        f"{copy / LIST} is damaged, or a spreadsheet has saved it. If recipe wrote {copy}, delete that folder and "
        "run recipe again. If the file is your own, rename it"
    )


def digests_in(entries: list[Entry], split: str) -> Record:
    chosen = [entry for entry in entries if entry.copy.startswith(f"{split}/")]
    return frozenset(digest for entry in chosen for digest in f"{entry.digests} {entry.copy_hash}".split())


def _check_unchanged(folder: Path, paths: list[str], listed: dict[Path, str]) -> None:
    hashes = in_threads(hash_of_file, [Path(path) for path in paths], "checking photos")
    now, then = (
        {class_name(Path(path).relative_to(folder).as_posix()): digest for path, digest in pairs}
        for pairs in (zip(paths, hashes, strict=True), listed.items())
    )
    changes = {
        "new photos": now.keys() - then.keys(),
        "photos that have gone": then.keys() - now.keys(),
        "changed photos": {path for path in then.keys() & now.keys() if then[path] != now[path]},
    }
    if lines := [f"{words} in {folder}: {some(sorted(found))}" for words, found in changes.items() if found]:
        raise ValueError("\n".join(["the photos are no longer those of this run, so run recipe again", *lines]))


def check_copy(copy: Path, entries: list[Entry]) -> None:
    listed = {copy / entry.copy: entry.copy_hash for entry in entries if entry.copy}
    _check_unchanged(copy, files_below(copy, refuse).photos, listed)


def check_originals(entries: list[Entry]) -> None:
    folder = Path(entries[0].folder)
    if not folder.is_dir():
        raise ValueError(f"there is no {folder} here. Start in the folder where recipe ran, or run recipe again")
    listed = {Path(entry.original): entry.hash for entry in entries if entry.left_out != HIDDEN}
    _check_unchanged(folder, [photo for split in find_splits(folder).present for photo in split.files.photos], listed)
