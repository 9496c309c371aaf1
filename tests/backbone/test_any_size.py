import re

import pytest
import torch

from helpers import assert_close, narrow


@pytest.mark.slow
@pytest.mark.parametrize("size", [(224, 224), (33, 47), (225, 301), (40, 600)], ids=str)
def test_a_result_depends_neither_on_the_batch_nor_on_earlier_calls(model, size):
    x = torch.randn(5, 3, *size, dtype=torch.float64)
    together = model.double()(x)
    model(x[:1].transpose(2, 3))
    with torch.no_grad():
        assert_close(torch.cat([model(image[None]) for image in x]), together, 1e-10)
        assert_close(model(x), together, 1e-10)


@pytest.mark.parametrize(
    "shape", [(3, 64, 64), (1, 1, 3, 64, 64), (1, 4, 64, 64), (1, 64, 64, 3), (1, 3, 0, 64)], ids=str
)
def test_a_wrong_shape_is_named_beside_the_expected_one(model, shape):
    with pytest.raises(ValueError, match=re.escape(f"(batch, 3, height, width), got {list(shape)}")):
        model(torch.zeros(shape))


@pytest.mark.parametrize(("size", "patch"), [((28, 28), 2), ((16, 128), 4), ((8, 8), 1), ((4, 4), 4)], ids=str)
def test_a_model_takes_the_size_that_it_was_built_for(name, size, patch):
    assert narrow(name, img_size=size, patch_size=patch)(torch.randn(2, 3, *size)).isfinite().all()


def test_strict_img_size_can_be_asked_for(name):
    model = narrow(name, img_size=64, strict_img_size=True)
    assert model(torch.zeros(1, 3, 64, 64)).shape == (1, 10)
    with pytest.raises((ValueError, AssertionError), match="96"):
        model(torch.zeros(1, 3, 64, 96))


def test_channels_last(model):
    x = torch.randn(2, 3, 224, 224, dtype=torch.float64)
    expected = model.double()(x)
    assert_close(model.to(memory_format=torch.channels_last)(x.to(memory_format=torch.channels_last)), expected)
