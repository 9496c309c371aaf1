"""Commands that we print for the user to paste."""

import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from ..models.variants import variant_of


def _for_windows(word: str) -> str:
    """cmd and PowerShell both take double quotes. Only PowerShell has a way to keep $, ` and % as they are."""
    if re.fullmatch(r"[\w./\\:=+-]+", word):
        return word
    return "'{}'".format(word.replace("'", "''")) if re.search(r"[$`%]", word) else f'"{word}"'


def shell_line(words: Iterable[object]) -> str:
    """A path that starts with a dash would be taken for a flag."""
    texts = [f"./{word}" if isinstance(word, Path) and str(word).startswith("-") else str(word) for word in words]
    return " ".join(map(_for_windows if sys.platform == "win32" else shlex.quote, texts))


def module_of(name: str) -> str | None:
    """The user's module that registers this model, if it is a variant that a command can import."""
    module = variant_of(name).module
    return None if module in ("timm_refined", "__main__") else module


def import_flags(name: str) -> list[object]:
    """What a command needs in order to know this model. A lone file may lie outside Python's path."""
    module_name = module_of(name)
    module = sys.modules.get(module_name or "")
    if not module or not module.__file__ or module.__package__:
        return ["--import", module_name] if module_name else []
    file = Path(module.__file__)
    return ["--import", file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file]


def train_words(model: str, processes: int) -> list[object]:
    """The start of the command that trains this model, up to its config."""
    launcher: list[object] = ["torchrun", "--nproc-per-node", processes, "-m", "timm_refined"]
    return [*(launcher if processes > 1 else ["timm-refined"]), "train", *import_flags(model)]
