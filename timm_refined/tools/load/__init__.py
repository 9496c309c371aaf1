"""From a name, a folder, a file or a model to one timm model whose `pretrained_cfg` is complete.

There are three steps: `read_spec`, `override` and `build_model`. What the config says comes from the source itself or
from the user's `Options`. A path that a file only mentions is never read.
"""

from pathlib import Path
from typing import Any

from torch import nn

from ..notes import note
from .build import build_model
from .options import Options
from .override import override
from .read import read_spec
from .source import loading

__all__ = ["Options", "build_model", "load_model", "loading", "override", "read_spec"]


def load_model(source: str | Path | nn.Module, options: Options | None = None) -> Any:
    """A timm model in evaluation mode on the CPU, which the caller may change."""
    options = options or Options()
    with loading(source):
        model = build_model(override(read_spec(source, options), options))
    if model.num_classes and not model.pretrained_cfg.get("label_names"):
        note("the classes are numbers; --class-map or --data-dir names them")
    return model
