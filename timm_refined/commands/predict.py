"""The likeliest classes of photos."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn

from ..tools.classifier import Classifier
from ..tools.images import ImageError, PhotoSource
from ..tools.load import Options
from ..tools.outputs import NOT_FINITE
from ..tools.photos.decode import read_photos
from ..tools.photos.folders import find_images, refuse

IMAGENET_MODEL = "winter_vit_tiny.swin_in1k"


def each_prediction(
    photos: Iterable[PhotoSource],
    model: str | Path | nn.Module,
    topk: int,
    device: str | None,
    options: Options,
    report: Callable[[ImageError], None],
) -> Iterator[dict[str, Any]]:
    """The items of `predict`, as they come. A photo that fails is reported, and the others go on."""
    found: list[PhotoSource] = []
    for photo in photos:
        if not isinstance(photo, str | os.PathLike | Image.Image):
            raise TypeError(f"a photo is a path or a Pillow image, not {type(photo).__name__}")
        found += [photo] if isinstance(photo, Image.Image) else find_images([os.fspath(photo)], report)
    if not found:
        return
    classifier = Classifier(model, device, options)
    prepared = read_photos(found, lambda photo, image: (photo, classifier.prepare(image)), report, "classifying")
    while batch := list(islice(prepared, classifier.batch_size)):
        sources, images = zip(*batch, strict=True)
        for source, logits in zip(sources, classifier.logits(torch.stack(images)), strict=True):
            if logits.isfinite().all():
                path = None if isinstance(source, Image.Image) else source
                yield {"path": path, "predictions": classifier.likeliest(logits, topk)}
            else:
                report(ImageError(source, NOT_FINITE))


def predict(
    photos: PhotoSource | Iterable[PhotoSource],
    model: str | Path | nn.Module = IMAGENET_MODEL,
    topk: int = 5,
    *,
    device: str | None = None,
    **options: Any,
) -> list[dict[str, Any]]:
    """Classify photos. Each gets a dict of its `path` and its `predictions`; one that cannot be read is a ValueError.

    Args:
        photos: A path, a folder to search, a Pillow image, whose `path` is None, or a list of those.
        model: A timm name, a model folder, a checkpoint of train.py, an exported file, or a timm model.
        topk: How many `predictions` a photo gets. Each has an `index`, a `label` and a `probability`.
        device: Where the model runs. The default is a GPU where there is one.
        options: What the source does not say, such as `labels`, `mean` and `std`. See `tools.load.Options`.
    """
    if topk < 1:
        raise ValueError(f"topk is a whole number from 1 up, not {topk}")
    listed = [photos] if isinstance(photos, str | os.PathLike | Image.Image) else photos
    return list(each_prediction(listed, model, topk, device, Options(**options), refuse))
