"""From a name, a folder, a file or a model to one timm model whose `pretrained_cfg` is complete.

What it says comes from the source itself or from the user's `Options`. A path that a file only mentions is never read.
"""

from .model import load_model
from .options import Options

__all__ = ["Options", "load_model"]
