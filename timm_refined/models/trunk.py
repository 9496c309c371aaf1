"""What both architectures share: timm's Swin for any image size, with blocks that a subclass replaces."""

from collections.abc import Callable
from typing import Any

from timm.models.swin_transformer import SwinTransformer
from torch import nn

from ..layers.patch_embed import CheckedPatchEmbed


def check_switches(**switches: bool) -> None:
    """train.py passes `--model-kwargs ehsa=false` on as text, which would leave the switch on."""
    for name, value in switches.items():
        if value not in (True, False):
            raise TypeError(f"{name} must be True or False, not {value!r}.")


class Trunk(SwinTransformer):
    """Takes the arguments of timm's `SwinTransformer`. `rebuild` turns each of its stages into one of ours."""

    def __init__(
        self, rebuild: Callable[[int, Any], nn.Module], *args: Any, weight_init: str = "", **kwargs: Any
    ) -> None:
        kwargs = {"strict_img_size": False, "embed_layer": CheckedPatchEmbed, **kwargs, "weight_init": "skip"}
        super().__init__(*args, **kwargs)
        for index, stage in enumerate(self.layers):
            self.layers[index] = rebuild(index, stage)
        if weight_init != "skip":
            self.weight_init_mode = weight_init
            self.init_weights(needs_reset=False)
