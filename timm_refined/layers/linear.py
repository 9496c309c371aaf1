"""A linear layer in the form that is fastest for its shape, for inference on an x86 CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .eager import inference_on_cpu, untouched

_MKL = torch.backends.mkl.is_available()  # the forms were measured against MKL's product, which x86 builds have
SLICE_OUTPUTS = 64  # every slice repacks the tokens, so narrower ones are slower than none
# Below this, setting up oneDNN takes more time than it saves. It saves more where it has AVX-512.
CONVOLUTION_MACS = 80_000_000 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 150_000_000


def _in_slices(x: Tensor, weight: Tensor, bias: Tensor | None, slices: int) -> Tensor:
    """For fewer tokens than outputs, where MKL has every thread read and repack the whole weight.

    As one batched product, each thread takes its own slices of the weight: a quarter faster at 49 tokens.
    """
    out = torch.bmm(x.expand(slices, -1, -1), weight.reshape(slices, -1, x.shape[1]).mT).transpose(0, 1)
    if bias is None:
        return out
    return torch.add(out, bias.view(slices, -1), out=x.new_empty(out.shape))  # also puts the slices side by side


def _as_convolution(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """For many tokens. A channels-last 1x1 convolution is the public way to oneDNN's product, 5 to 10% faster."""
    return F.conv2d(x[None, :, None].permute(0, 3, 1, 2), weight[:, :, None, None], bias).permute(0, 2, 3, 1)


def linear(layer: Any, x: Tensor) -> Tensor:
    """`layer(x)`. TorchScript cannot pass a module on, so under it callers call the layer themselves."""
    if not (_MKL and inference_on_cpu(x) and untouched(layer, nn.Linear)) or torch.is_autocast_enabled("cpu"):
        return layer(x)
    weight = layer.weight
    if type(weight) is not nn.Parameter or weight.element_size() < 4:  # quantised, sharded or in half precision
        return layer(x)
    outputs, inputs = weight.shape
    tokens, slices = x.numel() // inputs, 2 * torch.get_num_threads()
    if 0 < tokens < outputs and outputs % slices == 0 and outputs >= slices * SLICE_OUTPUTS:
        out = _in_slices(x.flatten(0, -2), weight, layer.bias, slices)
    elif tokens >= outputs and tokens * outputs * inputs >= CONVOLUTION_MACS:
        out = _as_convolution(x.flatten(0, -2), weight, layer.bias)
    else:
        return layer(x)
    return out.reshape(*x.shape[:-1], outputs)
