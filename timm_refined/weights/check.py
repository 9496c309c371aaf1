"""Refusing weights that belong to another model, with the difference named."""

import warnings

from .layouts import Weights, depths_of, has_timms_layout
from .parts import has_clusters, parts_in
from .read import WeightsError


def _architecture(weights: Weights) -> str:
    parts = parts_in(weights)
    if has_clusters(weights):
        name, switches = "Refined Transformer", ["cbam"]
    elif parts:
        name, switches = "WINter-ViT", ["ehsa", "hlsa", "stage_skip"]
    else:
        name, switches = "Swin", []
    if "local_conv" in parts:
        switches.append("local_conv")
    arguments = [f"depths={depths_of(weights)}", *(f"{switch}={switch in parts}" for switch in switches)]
    return f"a {name} with {', '.join(arguments)}"


def _some(items: list[str]) -> str:
    return ", ".join(items[:3]) + (f" and {len(items) - 3} more" if len(items) > 3 else "")


def check_layout(weights: Weights, source: str) -> None:
    if not has_timms_layout(weights):
        keys = list(weights) or ["none"]
        raise WeightsError(
            f"The weights in {source} are neither Swin's (V1) nor ours, or have a key layout that we do not read. "
            f"Their keys run from {keys[0]} to {keys[-1]}. We read the layouts of timm, transformers, torchvision "
            "and Microsoft, also under one prefix that all keys share."
        )


def check_fit(weights: Weights, model_state: Weights, checkpoint: Weights, source: str, strict: bool = True) -> None:
    """Raise unless `weights` has exactly the keys and shapes of `model_state`. They were made from `checkpoint`.

    Without `strict`, missing and unexpected keys only give a warning.
    """
    check_layout(checkpoint, source)
    faults = {
        "Missing": [key for key in model_state if key not in weights],
        "Unexpected": [key for key in weights if key not in model_state],
        "Wrong shape": [
            f"{key} is {tuple(weights[key].shape)} instead of {tuple(value.shape)}"
            for key, value in model_state.items()
            if key in weights and weights[key].shape != value.shape
        ],
    }
    details = " ".join(f"{kind}: {_some(keys)}." for kind, keys in faults.items() if keys)
    if faults["Wrong shape"] or (details and strict):
        raise WeightsError(
            f"The weights in {source} do not fit. They are of {_architecture(checkpoint)}; "
            f"the model is {_architecture(model_state)}. {details}"
        )
    if details:
        warnings.warn(f"The weights in {source} were loaded in part. {details}", stacklevel=2)
