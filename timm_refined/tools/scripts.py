"""timm's scripts, which are in its repository and not in its package."""

import http.client
import os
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


def _download(name: str, path: Path) -> None:
    address = f"{REPOSITORY}/v{timm.__version__}/{name}"
    note("downloading %s", address)
    try:
        with urlopen(address, timeout=30) as response:
            source = response.read()
        compile(source, name, "exec")  # a proxy may answer with a page of its own
    except (OSError, http.client.HTTPException, SyntaxError, ValueError) as error:
        raise OSError(f"cannot download {address}: {error}. Set TIMM_SCRIPTS to a folder that holds {name}") from error
    write_whole(path, source)


def find_script(name: str) -> Path:
    """From $TIMM_SCRIPTS or ./timm-scripts, or else from the cache, into which it is downloaded once."""
    for folder in (os.environ.get("TIMM_SCRIPTS"), "timm-scripts"):
        if folder and Path(folder, name).is_file():
            return Path(folder, name)
    cached = Path(torch.hub.get_dir(), "timm_refined", f"timm-{timm.__version__}", name)
    if not cached.is_file():
        _download(name, cached)
    return cached


def run_script(argv: list[str]) -> None:
    """As `python SCRIPT ARGS...` does, but in this process, where our models are registered."""
    sys.argv = argv
    sys.path.insert(0, os.path.dirname(os.path.realpath(argv[0])))
    runpy.run_path(argv[0], run_name="__main__")
