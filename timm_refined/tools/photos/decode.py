"""Decoding many photos on all cores, and knowing each by its pixels."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from tqdm import tqdm

from ..images import ImageError, decode, our_limits

MAX_THREADS = 8  # each may hold a photo of 100 megapixels
CHUNK = 32


class Decoded(NamedTuple):
    path: Any
    digest: str
    size: tuple[int, int]  # the upright width and height
    result: Any


def digest_of(image: Image.Image) -> str:
    """Of a decoded photo, so the same whatever the file's name, format and metadata."""
    digest = hashlib.sha256(repr(image.size).encode())
    digest.update(image.tobytes())
    return digest.hexdigest()[:16]


def in_threads(work: Callable[[Any], Any], items: Sequence[Any], task: str) -> Iterator[Any]:
    """The result for each item in turn, with a progress bar on a terminal. Only a few wait at a time."""
    threads = min(torch.get_num_threads(), MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool, tqdm(None, task, len(items), False, unit="photo", disable=None) as bar:
        for start in range(0, len(items), CHUNK):
            with our_limits():  # they are global, so the threads must not be the last to restore them
                results = list(pool.map(work, items[start : start + CHUNK]))
            for result in results:
                yield result
                bar.update()


def read_photos(
    paths: Sequence[str | Path], work: Callable[[Image.Image], Any], report: Callable[[ImageError], None], task: str
) -> Iterator[Decoded]:
    """Each photo with what `work` makes of it. One that fails is reported, and the others go on."""

    def read(path: str | Path) -> Decoded | ImageError:
        try:
            image = decode(path)
        except ImageError as error:
            return error
        return Decoded(path, digest_of(image), image.size, work(image))

    for outcome in in_threads(read, paths, task):
        if isinstance(outcome, ImageError):
            report(outcome)
        else:
            yield outcome
