"""Refusing weights that belong to another model, with the difference named."""

from .convert import has_clusters, part_of
from .layouts import Weights, depths_of
from .read import WeightsError


def _architecture(weights: Weights) -> str:
    parts = set(map(part_of, weights))
    if not any(key.endswith(".attn.relative_position_bias_table") for key in weights):
        return "a model that is neither Swin (V1) nor one of ours"
    if has_clusters(weights):
        return f"a Refined Transformer with depths={depths_of(weights)}, cbam={'cbam' in parts}"
    if parts == {None}:
        return f"a Swin with depths={depths_of(weights)}"
    switches = ", ".join(f"{part}={part in parts}" for part in ("ehsa", "hlsa", "stage_skip"))
    return f"a WINter-ViT with depths={depths_of(weights)}, {switches}"


def _some(items: list[str]) -> str:
    return ", ".join(items[:3]) + (f" and {len(items) - 3} more" if len(items) > 3 else "")


def check_fit(weights: Weights, wanted: Weights, as_read: Weights, source: str) -> None:
    """Raise unless `weights` has exactly the keys and shapes of `wanted`. `as_read` is what they were made from."""
    faults = {
        "Missing": [key for key in wanted if key not in weights],
        "Unexpected": [key for key in weights if key not in wanted],
        "Wrong shape": [
            f"{key} is {tuple(weights[key].shape)} instead of {tuple(value.shape)}"
            for key, value in wanted.items()
            if key in weights and weights[key].shape != value.shape
        ],
    }
    if any(faults.values()):
        details = " ".join(f"{kind}: {_some(keys)}." for kind, keys in faults.items() if keys)
        raise WeightsError(
            f"The weights in {source} do not fit. They are of {_architecture(as_read)}; "
            f"the model is {_architecture(wanted)}. {details}"
        )
