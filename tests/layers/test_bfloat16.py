"""On a CPU, bfloat16 attention forms its scores, because the fused kernel is several times slower there."""

import pytest
import torch
from timm.models.swin_transformer import SwinTransformerBlock

from helpers import operations
from timm_refined.layers.attention import PlainAttention
from timm_refined.layers.cluster_attention import ClusterAttention
from timm_refined.layers.ehsa import EHSA
from timm_refined.layers.window_attention import FusedWindowAttention
from timm_refined.models.block import WindowBlock


def attention(kind):
    """The layer and its function of a map."""
    if kind is ClusterAttention:
        layer = ClusterAttention(24, 3)
        return layer, layer
    block = WindowBlock(SwinTransformerBlock(24, (56, 56), num_heads=3, shift_size=3), kind)
    torch.nn.init.normal_(block.attn.relative_position_bias_table)
    return block.attn, block._attn


def fused(function, x):
    return any("scaled_dot_product" in name for name in operations(function, x))


def error(actual, expected):
    return (actual - expected).norm() / expected.norm()


@pytest.mark.parametrize("kind", [ClusterAttention, FusedWindowAttention, EHSA])
@pytest.mark.parametrize("size", [(14, 14), (9, 11)])
def test_autocast_follows_float32_without_the_kernel(kind, size):
    layer, function = attention(kind)
    x = (2 * torch.randn(2, *size, 24)).requires_grad_()
    inputs, weights = [x, layer.qkv.weight], torch.randn_like(x)
    expected = function(x)
    with torch.autocast("cpu", torch.bfloat16):
        actual = function(x)
        assert not fused(function, x)
        with torch.no_grad():
            assert torch.equal(function(x), actual)
    assert actual.dtype == torch.bfloat16
    assert error(actual, expected) < 0.02  # a few roundings of 0.004
    for pair in zip(*(torch.autograd.grad(out, inputs, weights) for out in (actual, expected)), strict=True):
        assert error(*pair) < 0.02


def test_large_groups_stay_on_the_kernel():
    layer = PlainAttention(8, 1).bfloat16()
    assert not fused(layer.mix, torch.randn(1, 256, 8).bfloat16())
    assert fused(layer.mix, torch.randn(1, 257, 8).bfloat16())
