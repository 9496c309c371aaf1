"""How far a distillation has come, so that the same command continues it after a stop.

It is kept in torch's cache and not in the model folder, which is meant to be handed on.
"""

import hashlib
import io
import random
import time
import warnings
from pathlib import Path
from typing import Any

import torch

from ...tools.files import write_whole
from ...tools.notes import note

SAVE_EVERY = 30  # seconds


class Progress:
    """`state` holds whatever was last saved for exactly these photos and settings."""

    def __init__(self, photos: list[str], *settings: object) -> None:
        digest = hashlib.sha256(repr(settings).encode())
        for photo in photos:
            digest.update(Path(photo).read_bytes())
        self.path = Path(torch.hub.get_dir(), "timm_refined", f"adapt-{digest.hexdigest()[:16]}.pt")
        self.state: dict[str, Any] = {}
        self.saved_at = time.monotonic()

    def resume(self) -> None:
        if not self.path.exists():
            return
        try:
            self.state = torch.load(self.path, map_location="cpu", weights_only=True)
        except Exception as error:  # zip and pickle share no base class
            raise ValueError(f"{self.path} is damaged; delete it to start again") from error
        note("continuing from %s", self.path)
        random.setstate(self.state["random"])
        torch.set_rng_state(self.state["torch"])

    def save(self, now: bool = False) -> None:
        """Call it between two steps. It writes only now and then."""
        if not now and time.monotonic() - self.saved_at < SAVE_EVERY:
            return
        data = io.BytesIO()
        torch.save(self.state | {"random": random.getstate(), "torch": torch.get_rng_state()}, data)
        try:
            write_whole(self.path, data.getvalue())
        except OSError as error:
            warnings.warn(f"a stop would lose this run: {error}. Set TORCH_HOME to another folder.", stacklevel=2)
        self.saved_at = time.monotonic()
