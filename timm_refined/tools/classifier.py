"""A model or an exported file, as a function from photos to logits."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from .config import photo_reader
from .device import choose_device, parse_device
from .images import ImageError
from .load import Options, load_model
from .load.source import find_source
from .onnx_file import ExportedModel
from .outputs import activation, check_pooled, class_names


class Classifier:
    def __init__(self, model: str | Path | nn.Module, device: str | None, options: Options) -> None:
        self.model: Any
        if not isinstance(model, nn.Module) and find_source(model).kind == "onnx":
            self.model = ExportedModel(Path(model), parse_device(device or "cpu"), options)
            self.device = torch.device("cpu")  # of its input, which onnxruntime moves itself
            self.batch_size = 1  # an int8 file scales by the whole batch, so a result would depend on its neighbours
        else:
            self.device = choose_device(device)
            self.model = load_model(model, options).to(self.device)
            self.batch_size = 8 if self.device.type == "cpu" else 32
        cfg = self.model.pretrained_cfg
        self.activation, self.names = activation(cfg), class_names(cfg)
        if self.activation == "none":
            raise ValueError("the model has no classifier head, so it gives features or values, and no classes")
        self.read = photo_reader(cfg)

    def logits(self, paths: list[str], report: Callable[[ImageError], None]) -> Iterator[tuple[str, Tensor]]:
        """Each photo with its outputs. One that fails is reported, and the others go on."""
        batch: list[tuple[str, Tensor]] = []
        for count, path in enumerate(tqdm(paths, unit="image", leave=False, disable=None), start=1):
            try:
                batch.append((path, self.read(path)))
            except ImageError as error:
                report(error)
            if batch and (len(batch) == self.batch_size or count == len(paths)):
                yield from self._run(batch, report)
                batch = []

    def _run(
        self, batch: list[tuple[str, Tensor]], report: Callable[[ImageError], None]
    ) -> Iterator[tuple[str, Tensor]]:
        paths, images = zip(*batch, strict=True)
        with torch.inference_mode():
            outputs = self.model(torch.stack(images).to(self.device)).cpu()
        check_pooled(outputs)
        for path, logits in zip(paths, outputs, strict=True):
            if logits.isfinite().all():
                yield path, logits
            else:
                report(ImageError(path, "the model's outputs are NaN or infinite"))
