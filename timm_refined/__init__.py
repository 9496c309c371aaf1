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
    from .commands.adapt.adapt import adapt
    from .commands.evaluate import evaluate
    from .commands.explain.figure import draw
    from .commands.explain.values import explain
    from .commands.export.export import export
    from .commands.fit.fit import fit
    from .commands.predict import predict
    from .commands.publish.publish import publish

__version__ = "0.6.0"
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
    "predict",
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
    "adapt": ".commands.adapt.adapt",
    "draw": ".commands.explain.figure",
    "evaluate": ".commands.evaluate",
    "explain": ".commands.explain.values",
    "export": ".commands.export.export",
    "fit": ".commands.fit.fit",
    "predict": ".commands.predict",
    "publish": ".commands.publish.publish",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
