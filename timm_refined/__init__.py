"""The Refined Transformer and WINter-ViT. Importing this package registers them with timm."""

from .models.refined import RefinedTransformer, refined_small, refined_tiny
from .models.winter_vit import WinterViT, winter_vit_tiny

__version__ = "0.1.0"
__all__ = ["RefinedTransformer", "WinterViT", "refined_small", "refined_tiny", "winter_vit_tiny"]
