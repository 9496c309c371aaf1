"""Calibrating a converted WINter-ViT, so that EHSA's temperatures lie around Swin's, which are all 1."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ..layers.ehsa import EHSA
from .layouts import Weights


@torch.no_grad()
def calibrate(model: nn.Module, batches: Iterable[Tensor]) -> Weights:
    """Set each block's `norm_weight` to the geometric mean of the standard deviation of its scores.

    With the constant gates of a conversion, a temperature is `norm_weight` over that deviation. Every temperature is
    recorded and then replaced by 1, so the model runs as its Swin does, and one pass serves all blocks.
    """
    layers = {name: module for name, module in model.named_modules() if isinstance(module, EHSA)}
    logs: dict[nn.Module, list[Tensor]] = defaultdict(list)

    def record(module: nn.Module, _inputs: tuple[Tensor], temperature: Tensor) -> Tensor:
        logs[module].append(temperature.log().cpu().double())
        return torch.ones_like(temperature)

    hooks = [layer.temperature.register_forward_hook(record) for layer in layers.values()]
    try:
        for batch in batches:
            model(batch)
    finally:
        for hook in hooks:
            hook.remove()
    for layer in layers.values():
        layer.norm_weight.div_(torch.cat(logs[layer.temperature]).mean(0).exp().to(layer.norm_weight))
    return {f"{name}.norm_weight": layer.norm_weight.detach().cpu() for name, layer in layers.items()}
