"""timm's scripts, which are in its repository and not in its package."""

import ast
import http.client
import os
import re
import runpy
import sys
from pathlib import Path
from urllib.request import urlopen

import timm
import torch

from .files import write_whole
from .notes import note

REPOSITORY = "https://raw.githubusercontent.com/huggingface/pytorch-image-models"
SCRIPTS = ("train.py", "validate.py", "inference.py", "benchmark.py", "onnx_export.py")


def _is_a_script(source: bytes) -> bool:
    """A proxy may answer with nothing, with JSON, which is Python too, or with a page of its own."""
    try:
        return any(isinstance(statement, ast.Import) for statement in ast.parse(source).body)
    except (SyntaxError, ValueError):
        return False


def _download(name: str, path: Path) -> None:
    advice = f"Set TIMM_SCRIPTS to a folder that holds {name}"
    if not re.fullmatch(r"[\d.]+", timm.__version__):
        raise OSError(f"timm {timm.__version__} is no release, so it has no tag to download {name} from. {advice}")
    address = f"{REPOSITORY}/v{timm.__version__}/{name}"
    note("downloading %s", address)
    try:
        with urlopen(address, timeout=30) as response:
            source = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise OSError(f"cannot download {address}: {error}. {advice}") from error
    if not _is_a_script(source):
        raise OSError(f"cannot download {address}: the answer is no Python script. {advice}")
    write_whole(path, source)


def find_script(name: str) -> Path:
    """From $TIMM_SCRIPTS or ./timm-scripts, or else from the cache, into which it is downloaded once."""
    for folder in (os.environ.get("TIMM_SCRIPTS"), "timm-scripts"):
        if folder and Path(folder, name).is_file():
            return Path(folder, name)
    cached = Path(torch.hub.get_dir(), "timm_refined", f"timm-{timm.__version__}", name)
    if not cached.is_file() or not _is_a_script(cached.read_bytes()):
        _download(name, cached)
    return cached


def run_script(argv: list[str]) -> None:
    """As `python SCRIPT ARGS...` does, but in this process, where our models are registered."""
    sys.argv = argv
    sys.path.insert(0, os.path.dirname(os.path.realpath(argv[0])))
    runpy.run_path(argv[0], run_name="__main__")
