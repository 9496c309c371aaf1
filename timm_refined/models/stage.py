"""Swin's stage, run on a few images at a time where that is faster."""

import torch
from timm.models import checkpoint_seq
from timm.models.swin_transformer import PatchMerging, SwinTransformerStage
from torch import Tensor, nn

from ..layers.eager import eager_on_cpu, hooked_inside
from .merging import LeanPatchMerging
from .take_over import take_over

# Values in the maps of one chunk: 2 images in the first stage at 224 px, and 4, 8 and 16 in the next. A whole batch
# makes buffers that outgrow a CPU's cache, and that malloc maps and faults in afresh for every layer.
CHUNK_VALUES = 2 * 56 * 56 * 96


class Stage(SwinTransformerStage):
    def __init__(self, stage: SwinTransformerStage) -> None:
        take_over(self, stage)
        if isinstance(stage.downsample, PatchMerging):
            self.downsample = LeanPatchMerging(stage.downsample)

    def merge_and_blocks(self, x: Tensor) -> Tensor:
        x = self.downsample(x)
        if self.grad_checkpointing and not torch.jit.is_scripting():
            return checkpoint_seq(self.blocks, x)
        return self.blocks(x)

    def transform(self, x: Tensor) -> Tensor:
        """What the stage computes, for any number of images."""
        return self.merge_and_blocks(x)

    @torch.jit.unused
    def _in_chunks(self, x: Tensor) -> Tensor:
        # With gradients every chunk's activations stay alive, so chunks only add operations.
        if torch.is_grad_enabled() or self.training or not eager_on_cpu(x):
            return self.transform(x)
        values = x.shape[1:].numel() // (1 if isinstance(self.downsample, nn.Identity) else 2)
        chunks = -(-len(x) // max(1, CHUNK_VALUES // values))
        if chunks < 2 or hooked_inside(self):
            return self.transform(x)
        return torch.cat([self.transform(chunk) for chunk in x.chunk(chunks)])

    def forward(self, x: Tensor) -> Tensor:
        return self.transform(x) if torch.jit.is_scripting() else self._in_chunks(x)
