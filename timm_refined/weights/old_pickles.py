"""Opening a whole model that release 0.1.0 pickled, as by `torch.save(model, path)`.

A pickle names the class of each module, and four of those are timm's own now. Classes of ours that have gained
attributes add them in `__setstate__`. State dicts, checkpoints and model folders need none of this.
"""

import sys
from types import ModuleType

from timm.layers import Mlp
from timm.models.swin_transformer import PatchMerging, SwinTransformerStage, WindowAttention

_REPLACED = (
    ("timm_refined.layers.window_attention", "FusedWindowAttention", WindowAttention),
    ("timm_refined.models.merging", "LeanPatchMerging", PatchMerging),
    ("timm_refined.models.mlp", "LeanMlp", Mlp),
    ("timm_refined.models.stage", "Stage", SwinTransformerStage),
)


def register() -> None:
    for module_name, class_name, replacement in _REPLACED:
        module = sys.modules.setdefault(module_name, ModuleType(module_name))
        setattr(module, class_name, replacement)
