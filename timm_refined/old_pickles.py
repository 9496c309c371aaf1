"""What it takes to open a whole model that was pickled in format 1, as by `torch.save(model, path)`.

A pickle names the class of each module and holds its attributes. Some of those classes are timm's own now, and some
of ours have gained attributes. State dicts, checkpoints and model folders need none of this.
"""

import sys
from types import ModuleType
from typing import Any

from timm.layers import Mlp, use_fused_attn
from timm.models.swin_transformer import PatchMerging, SwinTransformerStage, WindowAttention
from torch import nn

from .layers.attention import PlainAttention
from .layers.ehsa import EHSA
from .layers.stage_skip import Shortcut
from .models.block import WindowBlock
from .models.refined import RefinedBlock
from .models.winter_vit import SkipStage

_REPLACED = {
    "layers.window_attention.FusedWindowAttention": WindowAttention,
    "models.merging.LeanPatchMerging": PatchMerging,
    "models.mlp.LeanMlp": Mlp,
    "models.stage.Stage": SwinTransformerStage,
}


def _complete(self: Any, state: dict[str, Any]) -> None:
    nn.Module.__setstate__(self, state)
    if isinstance(self, WindowBlock | RefinedBlock) and not hasattr(self, "local"):
        self.local = None
    if isinstance(self, WindowBlock):
        vars(self).setdefault("ehsa", isinstance(self.attn, EHSA))
    elif isinstance(self, RefinedBlock):
        vars(self).setdefault("follows_window", True)
    elif isinstance(self, SkipStage):
        self.shortcut = getattr(self, "shortcut", Shortcut())
    elif "fused_attn" not in state:
        vars(self).update(fused_attn=use_fused_attn(), scale=(self.proj.in_features // self.num_heads) ** -0.5)
        self.softmax = nn.Softmax(dim=-1)


def register() -> None:
    for path, replacement in _REPLACED.items():
        name, _, class_name = f"{__package__}.{path}".rpartition(".")
        setattr(sys.modules.setdefault(name, ModuleType(name)), class_name, replacement)
    for kind in (PlainAttention, RefinedBlock, SkipStage, WindowBlock):
        kind.__setstate__ = _complete  # type: ignore[method-assign]
