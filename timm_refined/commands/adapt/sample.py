"""The images that `adapt` learns from: a seeded sample of a folder, in batches."""

import random
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from ...tools.config import photo_transform
from ...tools.images import ImageError, open_image
from ...tools.photos.folders import find_images

BATCH_SIZE = 4


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the generators that timm's transforms draw from, and restore them afterwards."""
    state = random.getstate()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(state)


def _skip(error: ImageError) -> None:
    warnings.warn(f"skipping {error}", stacklevel=2)


def sample_images(folder: str | Path, limit: int) -> list[str]:
    """Up to `limit` photos in random order, each decoded once so that a bad file shows now and not in an hour."""
    if not Path(folder).is_dir():
        raise ValueError(f"{folder} is not a folder")
    paths = find_images([folder], _skip)
    usable = []
    random.shuffle(paths)
    for path in tqdm(paths, "checking images", min(limit, len(paths)), leave=False, disable=None):
        try:
            open_image(path)
            usable.append(path)
        except ImageError as error:
            _skip(error)
        if len(usable) == limit:
            break
    if len(usable) < 2:
        raise ValueError(f"need at least 2 images, one to learn from and one to hold back; {folder} gave {len(usable)}")
    return usable


def batches(task: str, paths: Sequence[str], model: Any, **augmentation: Any) -> Iterator[Tensor]:
    """Input for a loaded model, on its device, with a progress bar on a terminal."""
    prepare = photo_transform(model.pretrained_cfg, **augmentation)
    device = next(model.parameters()).device
    for start in tqdm(range(0, len(paths), BATCH_SIZE), task, unit="batch", leave=False, disable=None):
        images = [open_image(path, "RGBA", "ignored") for path in paths[start : start + BATCH_SIZE]]
        yield torch.stack([prepare(image) for image in images]).to(device)
