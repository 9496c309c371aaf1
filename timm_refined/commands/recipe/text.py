"""The YAML of a complete run."""

import json
from pathlib import Path
from typing import Any

import yaml

from ...tools.files import is_unedited, with_checksum

_CHECKSUM = "# recipe replaces this file only while it is unedited, which this checksum shows: {}\n"


def as_text(name: str, recipe_text: str, settings: dict[str, Any], command: str) -> str:
    """The recipe's own lines, each of which has one key, and then the settings that add to them or replace them."""
    header = [f"# A run of timm's train.py, which timm-refined wrote from its recipe {name}."]
    if command.isascii() and command.isprintable():  # or it could end the comment
        header.append(f"# Command: {command}")
    _, _, lines = recipe_text.partition("\n\n")
    kept = [line for line in lines.splitlines() if line.partition(":")[0] not in settings]
    given = {key: value for key, value in settings.items() if value is not None}
    # As lists in place of tuples, and in ASCII, since train.py reads the file in the locale's encoding.
    dumped = yaml.safe_dump(json.loads(json.dumps(given)), sort_keys=False, default_flow_style=None)
    return with_checksum("\n".join([*header, "", *kept, "", "# This run", dumped]), _CHECKSUM)


def check_replaceable(out: Path, text: str) -> None:
    earlier = out.read_bytes() if out.is_file() else b""
    if earlier not in (text.encode(), b"") and not is_unedited(earlier, _CHECKSUM):
        raise ValueError(f"{out} holds something else, perhaps your edits; delete it, or choose another name")
