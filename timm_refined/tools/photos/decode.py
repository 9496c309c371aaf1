"""Decoding many photos on all cores."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from PIL import Image
from tqdm import tqdm

from ..images import ImageError, decode, our_limits

MAX_THREADS = 8  # each may hold a photo of 100 megapixels
CHUNK = 32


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
    paths: Sequence[Any], work: Callable[[Any, Image.Image], Any], report: Callable[[ImageError], None], task: str
) -> Iterator[Any]:
    """What `work` makes of each path and its photo. One that fails is reported, and the others go on."""

    def read(path: Any) -> Any:
        try:
            return work(path, decode(path))
        except ImageError as error:
            return error

    for result in in_threads(read, paths, task):
        if isinstance(result, ImageError):
            report(result)
        else:
            yield result
