"""What a model gives each photo, such as its pooled features. The photos themselves are not kept."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from ..config import photo_transform
from ..device import batch_size, has_bfloat16
from ..outputs import NOT_FINITE
from .decode import read_photos
from .folders import refuse
from .photo import Photo

DEFAULT_MODEL = "winter_vit_tiny.swin_in22k_transfer"


class PhotoOutputs:
    """It takes photos one by one, and passes them to `run` in batches."""

    def __init__(self, prepare: Callable[[Any], Tensor], run: Callable[[Tensor], Tensor], batch_size: int) -> None:
        self.prepare, self.run, self.batch_size = prepare, run, batch_size
        self.by_digest: dict[str, Tensor] = {}
        self.waiting: dict[str, Tensor] = {}

    def add(self, digest: str, image: Tensor) -> None:
        """Take a photo that has been through `prepare`."""
        if digest not in self.by_digest:
            self.waiting[digest] = image
        if len(self.waiting) == self.batch_size:
            self._run_waiting()

    def _run_waiting(self) -> None:
        outputs = self.run(torch.stack(list(self.waiting.values())))
        self.by_digest.update(zip(self.waiting, outputs, strict=True))
        self.waiting = {}

    def of(self, photos: Sequence[Photo]) -> Tensor:
        """A row for each photo. One that has not been added is read now."""
        known = self.by_digest.keys() | self.waiting.keys()
        missing = {photo.path: photo.digest for photo in photos if photo.digest not in known}
        for path, image in read_photos(
            [*missing], lambda path, image: (path, self.prepare(image)), refuse, "comparing"
        ):
            self.add(missing[path], image)
        if self.waiting:
            self._run_waiting()
        return torch.stack([self.by_digest[photo.digest] for photo in photos])


def pooled_features(model: Any, device: torch.device) -> PhotoOutputs:
    @torch.no_grad()
    def run(images: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16) if has_bfloat16(device) else nullcontext():
            pooled = model.forward_head(model.forward_features(images.to(device)), pre_logits=True)
        if not pooled.isfinite().all():
            raise ValueError(NOT_FINITE)
        return pooled.to("cpu", torch.float32, copy=True)

    model.to(device)
    return PhotoOutputs(photo_transform(model.pretrained_cfg), run, batch_size(device))
