"""The pooled features that a model gives photos. The photos themselves are not kept."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from ..config import photo_transform
from ..device import batch_size, has_bfloat16
from .decode import read_photos
from .folders import refuse

DEFAULT_MODEL = "winter_vit_tiny.swin_in22k_transfer"


class Features:
    def __init__(self, model: Any, device: torch.device) -> None:
        self.model, self.device = model.to(device), device
        self.prepare = photo_transform(model.pretrained_cfg)
        self.by_digest: dict[str, Tensor] = {}
        self.waiting: dict[str, Tensor] = {}

    def add(self, digest: str, image: Tensor) -> None:
        """Take a photo that has been through `prepare`."""
        if digest not in self.by_digest:
            self.waiting[digest] = image
        if len(self.waiting) == batch_size(self.device):
            self._run()

    @torch.no_grad()
    def _run(self) -> None:
        images = torch.stack(list(self.waiting.values())).to(self.device)
        with torch.autocast(self.device.type, torch.bfloat16) if has_bfloat16(self.device) else nullcontext():
            pooled = self.model.forward_head(self.model.forward_features(images), pre_logits=True)
        if not pooled.isfinite().all():
            raise ValueError("the model's outputs are NaN or infinite")
        self.by_digest.update(zip(self.waiting, pooled.to("cpu", torch.float32, copy=True), strict=True))
        self.waiting = {}

    def of(self, photos: Sequence[Any]) -> Tensor:
        """(photos, features). A photo that has not been added is read now."""
        known = self.by_digest.keys() | self.waiting.keys()
        missing = [photo.path for photo in photos if photo.digest not in known]
        for photo in read_photos(missing, self.prepare, refuse, "comparing photos"):
            self.add(photo.digest, photo.result)
        if self.waiting:
            self._run()
        return torch.stack([self.by_digest[photo.digest] for photo in photos])
