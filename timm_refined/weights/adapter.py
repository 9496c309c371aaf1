"""Adapters: the few tensors in which an adapted model differs from a merely converted one."""

import hashlib
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save

from .layouts import Weights

SHIPPED = Path(__file__).parent / "adapters"


def fingerprint(swin: Weights) -> str:
    """A hash of all tensors in timm's layout, so the same for every file format and key layout."""
    digest = hashlib.sha256()
    for key, value in sorted(swin.items()):
        digest.update(f"{key}{tuple(value.shape)}".encode())
        digest.update(value.float().contiguous().numpy().data)
    return digest.hexdigest()


def adapter_bytes(tensors: Weights, swin: Weights) -> bytes:
    return save(tensors, metadata={"source_fingerprint": fingerprint(swin)})


def shipped_adapter(family: str, swin: Weights) -> Weights | None:
    """The package's adapter for "refined" or "winter_vit" that was made from exactly this Swin."""
    source = fingerprint(swin)
    for path in SHIPPED.glob(f"{family}_*.safetensors"):
        with safe_open(path, framework="pt") as file:
            if file.metadata()["source_fingerprint"] == source:
                return load_file(path)
    return None
