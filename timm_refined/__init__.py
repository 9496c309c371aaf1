"""The Refined Transformer and WINter-ViT. Importing this package registers them with timm."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .models.refined import RefinedTransformer, refined_small, refined_tiny
from .models.variants import register_variant
from .models.winter_vit import WinterViT, winter_vit_conv_nano, winter_vit_conv_tiny, winter_vit_tiny
from .weights import old_pickles
from .weights.load import UnadaptedWeightsWarning
from .weights.read import WeightsError

if TYPE_CHECKING:
    from .tools.adapt.adapt import adapt
    from .tools.evaluate import evaluate
    from .tools.explain.figure import draw
    from .tools.explain.values import explain
    from .tools.export.export import export
    from .tools.fit.fit import fit
    from .tools.publish.publish import publish

__version__ = "0.5.0"
__all__ = [
    "RefinedTransformer",
    "UnadaptedWeightsWarning",
    "WeightsError",
    "WinterViT",
    "adapt",
    "draw",
    "evaluate",
    "explain",
    "export",
    "fit",
    "publish",
    "refined_small",
    "refined_tiny",
    "register_variant",
    "winter_vit_conv_nano",
    "winter_vit_conv_tiny",
    "winter_vit_tiny",
]
old_pickles.register()

# Building a model needs none of these, so they are imported on first use.
_LAZY = {
    "adapt": ".tools.adapt.adapt",
    "draw": ".tools.explain.figure",
    "evaluate": ".tools.evaluate",
    "explain": ".tools.explain.values",
    "export": ".tools.export.export",
    "fit": ".tools.fit.fit",
    "publish": ".tools.publish.publish",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
