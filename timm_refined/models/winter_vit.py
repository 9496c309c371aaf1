"""WINter-ViT: Swin with EHSA in every window attention, HLSA after each pair of blocks, and skips between stages."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from timm.layers import get_device_dtype
from timm.models import generate_default_cfgs, register_model
from timm.models.swin_transformer import SwinTransformerBlock, SwinTransformerStage, WindowAttention
from torch import Tensor, nn

from ..layers.ehsa import EHSA
from ..layers.hlsa import HLSA
from ..layers.stage_skip import shortcut
from ..layers.window_attention import FusedWindowAttention
from .block import WindowBlock
from .build import SWIN_TINY, build
from .stage import Stage
from .take_over import attention_args
from .trunk import Trunk, check_switches


class HLSABlock(WindowBlock):
    """The SW-MSA block, followed by HLSA over its unshifted windows."""

    def __init__(
        self, block: SwinTransformerBlock, attention: type[WindowAttention], norm_layer: Callable[..., nn.Module]
    ) -> None:
        super().__init__(block, attention)
        args = attention_args(self.attn) | {"num_heads": max(1, self.attn.num_heads // 3), "qkv_bias": True}
        self.hlsa = HLSA(norm_layer=norm_layer, **args)
        self.drop_path3 = deepcopy(self.drop_path2)

    def forward(self, x: Tensor) -> Tensor:
        x = self.attention_and_mlp(x)
        return x + self.drop_path3(self.hlsa(x, self.window_size))


class SkipStage(Stage):
    """A stage with a scaled shortcut around its patch merging and blocks."""

    def __init__(self, stage: SwinTransformerStage) -> None:
        super().__init__(stage)
        self.skip = nn.Parameter(torch.ones(2 * self.dim, **get_device_dtype(stage)))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.skip)

    def transform(self, x: Tensor) -> Tensor:
        out = self.merge_and_blocks(x)
        return out + (self.skip * shortcut(x)).type_as(out)


class WinterViT(Trunk):
    """Takes the arguments of timm's `SwinTransformer`, and a switch for each part. With all three off it is Swin."""

    def __init__(
        self, *args: Any, ehsa: bool = True, hlsa: bool = True, stage_skip: bool = True, **kwargs: Any
    ) -> None:
        check_switches(ehsa=ehsa, hlsa=hlsa, stage_skip=stage_skip)
        attention = EHSA if ehsa else FusedWindowAttention
        norm_layer = kwargs.get("norm_layer", nn.LayerNorm)

        def rebuild(index: int, stage: Any) -> nn.Module:
            for i, block in enumerate(stage.blocks):
                with_hlsa = hlsa and i % 2
                stage.blocks[i] = (
                    HLSABlock(block, attention, norm_layer) if with_hlsa else WindowBlock(block, attention)
                )
            return SkipStage(stage) if stage_skip and index > 0 else Stage(stage)

        super().__init__(rebuild, *args, **kwargs)

    @torch.jit.ignore
    def no_weight_decay(self) -> set[str]:
        gains = (".gate_weight", ".gate_bias", ".norm_weight", ".skip")
        return super().no_weight_decay() | {name for name, _ in self.named_parameters() if name.endswith(gains)}

    @torch.jit.ignore
    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        matcher = super().group_matcher(coarse)
        if not coarse:  # a skip learns at the rate of its stage's patch merging
            matcher["blocks"].append((r"^layers\.(\d+)\.skip", (0,)))
        return matcher


default_cfgs = generate_default_cfgs({"winter_vit_tiny.swin_in1k": SWIN_TINY})


@register_model
def winter_vit_tiny(pretrained: bool = False, **kwargs: Any) -> WinterViT:
    """WINter-ViT, the size of Swin-T."""
    defaults = {"depths": (2, 2, 6, 2), "drop_path_rate": 0.2}
    return build(WinterViT, "winter_vit_tiny", pretrained, **defaults | kwargs)
