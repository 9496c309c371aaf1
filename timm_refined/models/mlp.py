"""Swin's MLP, keeping less for the backward pass."""

import torch
from timm.layers import Mlp
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..layers.eager import eager_on_cpu, hooked_inside
from .take_over import take_over


class LeanMlp(Mlp):
    """On a CPU, computes the GELU again in the backward pass instead of keeping its output.

    That output is a fifth of a block's activations, and recomputing it takes no longer than faulting its pages in.
    The recomputation stops as soon as it has `fc2`'s input, so no matrix product runs twice.
    """

    def __init__(self, mlp: Mlp) -> None:
        take_over(self, mlp)

    def _from_hidden(self, hidden: Tensor) -> Tensor:
        return self.drop2(self.fc2(self.norm(self.drop1(self.act(hidden)))))

    def _may_recompute(self, hidden: Tensor) -> bool:
        if not (eager_on_cpu(hidden) and hidden.requires_grad) or torch._C._are_functorch_transforms_active():
            return False  # torch.func refuses checkpoints
        # A replaced layer may work in place or have state, as a quantisation observer does.
        plain = type(self.fc2) is nn.Linear and isinstance(self.act, nn.GELU) and self.drop1.p == self.drop2.p == 0
        return plain and not hooked_inside(self)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.fc1(x)
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch only on this bare condition)
            if self._may_recompute(hidden):
                return checkpoint(self._from_hidden, hidden, use_reentrant=False, preserve_rng_state=False)
        return self._from_hidden(hidden)
