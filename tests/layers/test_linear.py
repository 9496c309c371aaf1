import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, prune

from helpers import assert_close, operations
from timm_refined.layers.linear import linear

pytestmark = pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="the forms apply only with MKL")


@pytest.fixture(autouse=True)
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    ("tokens", "outputs", "kernel"),
    [(49, 384, "bmm"), (2000, 384, "convolution"), (0, 384, None), (49, 386, None), (4, 96, None), (400, 384, None)],
)
def test_every_form_is_the_layer(tokens, outputs, kernel, bias, dtype, tolerance):
    layer, x = nn.Linear(128, outputs, bias, dtype=dtype), torch.randn(tokens, 2, 128, dtype=dtype).transpose(0, 1)
    with torch.no_grad():
        assert_close(linear(layer, x), layer(x), tolerance)
        assert linear(layer, x).is_contiguous()
        assert {"bmm", "convolution"} & set(operations(linear, layer, x.contiguous())) == {kernel} - {None}


CHANGES = {
    "new values": lambda layer: layer.weight.data.mul_(2),
    "hook": lambda layer: layer.register_forward_hook(lambda _, __, out: 2 * out),
    "forward": lambda layer: setattr(layer, "forward", lambda x, forward=layer.forward: 2 * forward(x)),
    "pruning": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    "parametrisation": lambda layer: parametrizations.orthogonal(layer),
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_a_change_to_the_layer_takes_effect_at_once(change):
    layer, x = nn.Linear(16, 384), torch.randn(49, 16)
    before = linear(layer, x)
    CHANGES[change](layer)
    assert_close(linear(layer, x), layer(x), 1e-5)
    assert (linear(layer, x) - before).abs().max() > 0.1


@torch.no_grad()
def test_autocast_vmap_and_forward_derivatives_need_no_gradient_mode():
    layer, x = nn.Linear(16, 384), torch.randn(49, 16)
    assert_close(torch.vmap(lambda rows: linear(layer, rows))(x.view(7, 7, 16)).flatten(0, 1), layer(x), 1e-5)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(linear(layer, x), layer(x), 0)
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(linear(layer, forward_ad.make_dual(x, x))).tangent, x @ layer.weight.T)
