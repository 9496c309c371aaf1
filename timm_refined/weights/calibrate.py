"""Calibrating a converted WINter-ViT, so that EHSA's temperatures lie around Swin's, which are all 1."""

import copy
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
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
        if layer.temperature in logs:  # a user's subclass need not have a temperature
            geometric_mean = torch.cat(logs[layer.temperature]).mean(0).exp()
            layer.norm_weight.div_(geometric_mean.to(layer.norm_weight))
    return {f"{name}.norm_weight": layer.norm_weight.detach().cpu() for name, layer in layers.items()}


def smooth_noise(count: int, channels: int, size: tuple[int, int]) -> Tensor:
    """Seeded images that, like photos, have as much contrast at each scale as at the next. Already normalised."""
    generator = torch.Generator().manual_seed(0)
    images = torch.zeros(count, channels, *size, device="cpu", dtype=torch.float32)
    for octave in range(1, max(2, max(size).bit_length())):
        # One more channel, which the others share: in a photo they vary together.
        shape = (count, channels + 1, 2**octave, 2**octave)
        noise = torch.randn(shape, generator=generator, device="cpu", dtype=images.dtype)
        images += F.interpolate(noise[:, :1] + noise[:, 1:], size, mode="bicubic")
    return images / images.square().mean().sqrt()


def calibrate_without_images(model: Any) -> None:
    """Calibrate on noise. A copy does it on the CPU in float32, so that every device and dtype gets the same values."""
    if any(parameter.is_meta for parameter in model.parameters()):
        return
    twin = copy.deepcopy(model).to("cpu", torch.float32).eval()
    with torch.autocast("cpu", enabled=False):
        values = calibrate(twin, smooth_noise(2, model.in_chans, model.patch_embed.img_size).split(1))
    model.load_state_dict(values, strict=False)
