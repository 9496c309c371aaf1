"""Swin's MLP, with one hidden tensor where Swin has two."""

import torch
from timm.layers import Mlp
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..layers.eager import eager_on_cpu, hooked_inside, inference_on_cpu, untouched
from ..layers.linear import linear
from .take_over import take_over


class LeanMlp(Mlp):
    """On a CPU, the GELU's output is no tensor of its own.

    For inference the GELU runs in place, which keeps the hidden values in cache. For training it runs again in the
    backward pass: its output is a fifth of a block's activations, and recomputing it takes no longer than faulting
    its pages in. The recomputation stops as soon as it has `fc2`'s input, so no matrix product runs twice.
    """

    def __init__(self, mlp: Mlp) -> None:
        take_over(self, mlp)

    def _from_hidden(self, hidden: Tensor) -> Tensor:
        return self.drop2(self.fc2(self.norm(self.drop1(self.act(hidden)))))

    def _may_recompute(self, hidden: Tensor) -> bool:
        if not (eager_on_cpu(hidden) and hidden.requires_grad):
            return False
        # A replaced layer may work in place or have state, as a quantisation observer does.
        plain = type(self.fc2) is nn.Linear and isinstance(self.act, nn.GELU) and self.drop1.p == self.drop2.p == 0
        return plain and not hooked_inside(self)

    def _may_overwrite(self, x: Tensor) -> bool:
        kinds = (nn.Linear, nn.GELU, nn.Dropout, nn.Identity, nn.Linear, nn.Dropout)
        plain = inference_on_cpu(x) and all(map(untouched, self.children(), kinds))
        return plain and self.drop1.p == self.drop2.p == 0

    def forward(self, x: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self._from_hidden(self.fc1(x))
        if self._may_overwrite(x):
            return linear(self.fc2, torch.ops.aten.gelu_(linear(self.fc1, x), approximate=self.act.approximate))
        hidden = self.fc1(x)
        if self._may_recompute(hidden):
            return checkpoint(self._from_hidden, hidden, use_reentrant=False, preserve_rng_state=False)
        return self._from_hidden(hidden)
