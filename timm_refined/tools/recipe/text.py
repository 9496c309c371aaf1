"""The YAML of a complete run, and the command that starts it."""

import hashlib
import json
import shlex
import sys
from pathlib import Path
from typing import Any

import yaml

from ..device import choose_device

_CHECKSUM = "# recipe replaces this file only while it is unedited, which this checksum shows: "


def train_command(config: str, modules: list[str]) -> str:
    """For this machine's device. train.py would not find a variant's module outside Python's path."""
    words = ["python"]
    if len(modules) > 1:
        module = sys.modules.get(modules[-1])
        is_one_file = module and module.__file__ and not module.__package__
        words = ["timm-refined", "run", "--import", str(module.__file__) if module and is_one_file else modules[-1]]
    device = choose_device(None).type
    words += ["timm-scripts/train.py", "-c", config]
    words += ["--amp"] if device == "cuda" else ["--device", device]
    return shlex.join(words)


def _with_checksum(body: bytes) -> bytes:
    return body + f"{_CHECKSUM}{hashlib.sha256(body).hexdigest()[:8]}\n".encode()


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
    return _with_checksum("\n".join([*header, "", *kept, "", "# This run", dumped]).encode()).decode()


def check_replaceable(out: Path, text: str) -> None:
    earlier = out.read_bytes() if out.is_file() else b""
    is_unedited = earlier == _with_checksum(earlier.rpartition(_CHECKSUM.encode())[0])
    if earlier not in (text.encode(), b"") and not is_unedited:
        raise ValueError(f"{out} holds something else, perhaps your edits; delete it, or choose another name")
