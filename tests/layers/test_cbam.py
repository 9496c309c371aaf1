import pytest
import torch

import literal
from helpers import assert_close, operations, randomise
from timm_refined.layers.cbam import CBAM


@pytest.mark.parametrize("size", [(56, 56), (9, 12), (1, 1)])
@pytest.mark.parametrize("grad", [False, True])
def test_matches_the_equation(size, grad):
    layer = randomise(CBAM(64).double())
    x = torch.randn(2, *size, 64, dtype=torch.float64)
    with torch.set_grad_enabled(grad):
        assert_close(layer(x), torch.stack([literal.cbam(layer, image) for image in x]))


def test_inference_calls_the_convolution_only_if_it_is_watched_or_changed():
    layer, x, calls = randomise(CBAM(16).double()), torch.randn(2, 9, 12, 16, dtype=torch.float64), []
    with torch.no_grad():
        assert "convolution" not in operations(layer, x)
        with layer.conv.register_forward_hook(lambda *_: calls.append(1)):
            layer(x)
    assert calls == [1]
    layer.conv.padding_mode = "replicate"
    expected = layer(x)
    with torch.no_grad():
        assert_close(layer(x), expected, 0)
