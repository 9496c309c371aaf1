"""The record of the photos that a model has trained on: their digests, in one file beside its weights.

It is neither uploaded nor exported, since it would tell a stranger whether a photo was used.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from ...weights.read import STANDARD_NAMES
from ..files import write_whole
from ..load.source import find_source

Record = frozenset[str]
RECORD = "trained-on.txt"
UNKNOWN = "unknown"  # in a record, it stands for photos that nobody recorded
_HEADER = "# timm_refined record, format 1: digests of the photos that this model trained on. Keep it private."


def read_record(model: object) -> Record:
    """That of a model folder, or of a checkpoint in the folder of its run. Any other model's photos are unknown."""
    if not isinstance(model, str | Path):
        return frozenset([UNKNOWN])
    source = find_source(model)
    path = Path(source.location)
    lies_beside_it = source.kind == "file" and (path.name in STANDARD_NAMES or path.name.endswith(".pth.tar"))
    file = path.with_name(RECORD) if lies_beside_it else path / RECORD
    if not (lies_beside_it or source.kind == "local-dir") or not file.exists():
        return frozenset([UNKNOWN])
    header, _, digests = file.read_text(encoding="utf-8-sig", errors="replace").strip().partition("\n")
    if header.strip() != _HEADER or not all(
        re.fullmatch(f"[0-9a-f]{{16}}|{UNKNOWN}", line) for line in digests.split()
    ):
        raise ValueError(f"{file} is damaged, or needs a later timm_refined; restore it, or delete it")
    return frozenset(digests.split())


def write_record(folder: Path, record: Iterable[str]) -> None:
    write_whole(folder / RECORD, "\n".join([_HEADER, *sorted(record), ""]).encode())
