"""WINter-ViT: Swin with EHSA in every window attention, HLSA after each pair of blocks, and skips between stages."""

from copy import deepcopy
from functools import partial
from typing import Any

import torch
from timm.layers import get_device_dtype
from timm.models import checkpoint_seq, generate_default_cfgs, register_model
from timm.models.swin_transformer import SwinTransformerStage
from torch import Tensor, nn

from ..layers import EHSA, HLSA, Shortcut
from ..layers.checks import Builder, check_count, check_layer, check_switches
from .block import WindowBlock, attention_args
from .build import SWIN_TINY, SWIN_TINY_22K, TRUNK, build
from .limits import check_limits
from .trunk import Trunk


class HLSABlock(WindowBlock):
    """A `WindowBlock`, followed by HLSA over its unshifted windows."""

    def __init__(
        self,
        *args: Any,
        summaries: int = 4,
        hlsa_layer: Builder = HLSA,
        norm_layer: Builder = nn.LayerNorm,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, norm_layer=norm_layer, **kwargs)
        dimensions = attention_args(self.attn) | {"num_heads": max(1, self.attn.num_heads // 3), "qkv_bias": True}
        self.hlsa = hlsa_layer(norm_layer=norm_layer, summaries=summaries, **dimensions)
        self.drop_path3 = deepcopy(self.drop_path2)

    def forward(self, x: Tensor) -> Tensor:
        x = self.attention_and_mlp(x)
        return x + self.drop_path3(self.hlsa(x, self.window_size))


class SkipStage(SwinTransformerStage):
    """A stage with a scaled shortcut around its patch merging and blocks. Takes the arguments of timm's stage."""

    def __init__(self, *args: Any, shortcut_layer: Builder = Shortcut, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.skip = nn.Parameter(torch.ones(2 * self.dim, **get_device_dtype(self)))
        self.shortcut = shortcut_layer(self.dim, **get_device_dtype(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "shortcut"):  # pickled by release 0.1.0
            self.shortcut = Shortcut()

    def reset_parameters(self) -> None:
        nn.init.ones_(self.skip)

    def forward(self, x: Tensor) -> Tensor:
        out = self.downsample(x)  # timm's forward again, since TorchScript has no super()
        if self.grad_checkpointing and not torch.jit.is_scripting():
            out = checkpoint_seq(self.blocks, out)
        else:
            out = self.blocks(out)
        return out + (self.skip * self.shortcut(x)).type_as(out)


class WinterViT(Trunk):
    """Takes the arguments of timm's `SwinTransformer`, and these.

    Args:
        ehsa, hlsa, stage_skip: A switch for each part. With all three off, the model is Swin.
        local_conv: Whether each odd block adds a `LocalConv`, which the paper does not have.
        hlsa_summaries: How many summaries HLSA pools a window into.
        ehsa_layer, hlsa_layer, shortcut_layer: What is called in place of `EHSA`, `HLSA` and `Shortcut`.
    """

    def __init__(
        self,
        *args: Any,
        ehsa: bool = True,
        hlsa: bool = True,
        stage_skip: bool = True,
        local_conv: bool = False,
        hlsa_summaries: int = 4,
        ehsa_layer: Builder = EHSA,
        hlsa_layer: Builder = HLSA,
        shortcut_layer: Builder = Shortcut,
        **kwargs: Any,
    ) -> None:
        check_switches(ehsa=ehsa, hlsa=hlsa, stage_skip=stage_skip, local_conv=local_conv)
        check_limits({"hlsa_summaries": check_count("hlsa_summaries", hlsa_summaries)})
        check_layer("ehsa_layer", ehsa_layer, EHSA, ehsa)
        check_layer("hlsa_layer", hlsa_layer, HLSA, hlsa)
        check_layer("shortcut_layer", shortcut_layer, Shortcut, stage_skip)
        even = partial(WindowBlock, ehsa=ehsa, ehsa_layer=ehsa_layer)
        odd: Any = partial(WindowBlock, ehsa=ehsa, ehsa_layer=ehsa_layer, local_conv=local_conv)
        if hlsa:
            odd = partial(HLSABlock, **odd.keywords, summaries=hlsa_summaries, hlsa_layer=hlsa_layer)
        stage = partial(SkipStage, shortcut_layer=shortcut_layer) if stage_skip else SwinTransformerStage
        super().__init__(even, odd, stage, *args, **kwargs)


default_cfgs = generate_default_cfgs(
    {
        "winter_vit_tiny.swin_in1k": SWIN_TINY,
        "winter_vit_tiny.swin_in22k_ft_in1k": SWIN_TINY_22K,
        "winter_vit_tiny.swin_in22k_transfer": SWIN_TINY_22K | {"num_classes": 0},
        "winter_vit_conv_tiny.swin_in1k": SWIN_TINY,
        "winter_vit_conv_tiny.swin_in22k_ft_in1k": SWIN_TINY_22K,
        "winter_vit_conv_tiny.swin_in22k_transfer": SWIN_TINY_22K | {"num_classes": 0},
        "winter_vit_conv_nano": TRUNK | {"input_size": (3, 64, 64), "crop_pct": 1.0, "pool_size": (4, 4)},
    }
)


@register_model
def winter_vit_tiny(pretrained: bool = False, **kwargs: Any) -> WinterViT:
    """WINter-ViT, the size of Swin-T."""
    defaults = {"depths": (2, 2, 6, 2), "drop_path_rate": 0.2}
    return build(WinterViT, "winter_vit_tiny", pretrained, **defaults | kwargs)


@register_model
def winter_vit_conv_tiny(pretrained: bool = False, **kwargs: Any) -> WinterViT:
    """`winter_vit_tiny` with the local convolution, which is ours and not the paper's."""
    defaults = {"depths": (2, 2, 6, 2), "drop_path_rate": 0.2, "local_conv": True}
    return build(WinterViT, "winter_vit_conv_tiny", pretrained, **defaults | kwargs)


@register_model
def winter_vit_conv_nano(
    pretrained: bool = False, *, img_size: Any = 64, window_size: Any = 4, **kwargs: Any
) -> WinterViT:
    """A narrow `winter_vit_conv_tiny` for 64 px, to be trained from scratch. It has no pretrained weights."""
    defaults = {"embed_dim": 32, "depths": (2, 2, 2), "num_heads": (2, 4, 8), "drop_path_rate": 0.0, "local_conv": True}
    defaults |= {"img_size": img_size, "window_size": window_size}
    return build(WinterViT, "winter_vit_conv_nano", pretrained, **defaults | kwargs)
