"""Classifying photos, with a model or an exported file."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from .device import choose_device, parse_device
from .export.runtime import ExportedModel
from .images import ImageError
from .load import Options, load_model
from .load.config import activation, check_pooled, class_names, photo_reader
from .load.source import find_source

Prediction = dict[str, Any]


class Predictor:
    def __init__(self, name: str | Path, device: str | None, options: Options) -> None:
        self.model: Any
        if find_source(name).kind == "onnx":
            self.model = ExportedModel(Path(name), parse_device(device or "cpu"), options)
            self.device = torch.device("cpu")  # of its input, which onnxruntime moves itself
            self.batch_size = 1  # an int8 file scales by the whole batch, so a result would depend on its neighbours
        else:
            self.device = choose_device(device)
            self.model = load_model(name, options).to(self.device)
            self.batch_size = 8 if self.device.type == "cpu" else 32
        cfg = self.model.pretrained_cfg
        self.activation, self.names = activation(cfg), class_names(cfg)
        if self.activation == "none":
            raise ValueError(f"{name} has no classifier head, so it gives features or values, and no classes")
        self.read = photo_reader(cfg)

    def top(self, path: str, logits: Tensor, k: int) -> list[Prediction]:
        """The k likeliest classes for one image."""
        check_pooled(logits[None])
        if not logits.isfinite().all():
            raise ImageError(path, "the model's outputs are NaN or infinite")
        probabilities = logits.sigmoid() if self.activation == "sigmoid" else logits.softmax(0)
        indices = logits.topk(min(k, len(logits))).indices.tolist()  # by logit, since a sigmoid rounds several to 1
        return [{"index": i, "label": self.names[i], "probability": probabilities[i].item()} for i in indices]

    def classify(
        self, paths: list[str], k: int, report: Callable[[ImageError], None]
    ) -> Iterator[tuple[str, list[Prediction]]]:
        """Each photo with its likeliest classes. One that fails is reported, and the others go on."""
        batch: list[tuple[str, Tensor]] = []
        for count, path in enumerate(tqdm(paths, unit="image", leave=False, disable=None), start=1):
            try:
                batch.append((path, self.read(path)))
            except ImageError as error:
                report(error)
            if batch and (len(batch) == self.batch_size or count == len(paths)):
                yield from self._classify_batch(batch, k, report)
                batch = []

    def _classify_batch(
        self, batch: list[tuple[str, Tensor]], k: int, report: Callable[[ImageError], None]
    ) -> Iterator[tuple[str, list[Prediction]]]:
        paths, images = zip(*batch, strict=True)
        with torch.inference_mode():
            outputs = self.model(torch.stack(images).to(self.device)).cpu()
        for path, logits in zip(paths, outputs, strict=True):
            try:
                yield path, self.top(path, logits, k)
            except ImageError as error:
                report(error)
