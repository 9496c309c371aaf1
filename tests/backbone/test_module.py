"""What holds for any plain torch module. Each of these holds for timm's Swin too, as `--swin` shows."""

import copy

import pytest
import torch
from timm.utils import AttentionExtract
from torch import nn
from torch.func import functional_call, grad, jvp, vmap

from helpers import assert_close, narrow

SIZE = (72, 100)  # pads windows and clusters


def build(name, **kwargs):
    return narrow(name, img_size=SIZE, depths=(2, 2), **kwargs).double()


def images(count=2):
    return torch.randn(count, 3, *SIZE, dtype=torch.float64)


def replace(model, kind, make):
    keys = [key for key, module in model.named_modules() if isinstance(module, kind)]
    for key in keys:
        model.set_submodule(key, make(model.get_submodule(key)))
    return keys


@pytest.mark.parametrize("training", [False, True])
def test_functional_call_gives_the_gradients_of_the_parameters_that_it_was_given(name, training):
    model, other, x = build(name).train(training), build(name).train(training), images()
    parameters = dict(other.named_parameters())
    gradients = []
    for forward in (other, lambda x: functional_call(model, parameters, x)):
        torch.manual_seed(1)
        gradients.append(torch.autograd.grad(forward(x).square().sum(), list(parameters.values())))
    assert_close(*gradients, 0)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_gradients_by_image(name):
    model, x = build(name), images(3)
    parameters = dict(model.named_parameters())
    each = vmap(grad(lambda p, image: functional_call(model, p, image[None]).sum()), (None, 0))(parameters, x)
    expected = torch.autograd.grad(model(x[2:]).sum(), list(parameters.values()))
    assert_close([value[2] for value in each.values()], list(expected), 1e-9)


class Keep(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.kept = inner, []

    def forward(self, x):
        out = self.inner(x)
        self.kept.append((out, out.clone()))
        return out


@pytest.mark.slow
def test_a_wrapper_sees_the_whole_batch_once_in_every_mode_and_what_it_keeps_stays(name):
    model, x = narrow(name), torch.randn(9, 3, 224, 224)
    keys = replace(model, nn.Linear | nn.LayerNorm | nn.GELU | nn.Conv2d, Keep)
    model(x)
    with torch.no_grad():
        model(x)
    for key in keys:
        (with_gradients, _), (without, at_the_time) = model.get_submodule(key).kept
        assert without.shape == with_gradients.shape, key
        assert torch.equal(without, at_the_time), key


@pytest.mark.usefixtures("either_attention")
@pytest.mark.parametrize("training", [False, True])
def test_any_dropout_can_be_replaced(name, training):
    model, x = build(name, attn_drop_rate=0.5, proj_drop_rate=0.5, drop_path_rate=0.0), images()
    expected = model(x)
    replace(model, nn.Dropout, lambda _: nn.Identity())
    assert_close(model.train(training)(x), expected, 0)


@pytest.mark.slow
@pytest.mark.usefixtures("either_attention")
def test_attention_dropout_follows_its_own_mode(name):
    model, x = build(name, attn_drop_rate=0.5, drop_path_rate=0.0), images()
    expected = model(x)
    dropouts = [module for key, module in model.named_modules() if key.endswith("attn_drop")]
    for dropout in dropouts:
        dropout.train()
        assert (model(x) - expected).abs().max() > 1e-4
        dropout.eval()
    model.train()
    for dropout in dropouts:
        dropout.eval()
    assert_close(model(x), expected, 0)


@pytest.mark.slow
@pytest.mark.usefixtures("unfused")
def test_attention_extract_gives_a_map_for_every_block(name):
    model, x = build(name), images()
    by_fx, by_hook = (AttentionExtract(copy.deepcopy(model), method=method)(x) for method in ("fx", "hook"))
    blocks = [f"layers.{stage}.blocks.{block}" for stage in (0, 1) for block in (0, 1)]
    assert list(by_fx) == [f"{block}.attn.softmax" for block in blocks]
    for block, weights in zip(blocks, by_fx.values(), strict=True):
        assert_close(weights, by_hook[f"{block}.attn.attn_drop"], 0)
        assert_close(weights.sum(3), torch.ones_like(weights[..., 0]))


@pytest.mark.usefixtures("unfused")
def test_forward_and_second_derivatives_match_finite_differences(name):
    model, x, direction, step = build(name), images(1), images(1), 1e-7  # too small to move a token's cluster

    def gradient(x):
        return torch.autograd.grad(model(x.requires_grad_()).square().sum(), x, create_graph=True)[0]

    def slope(function):
        return (function(x.detach() + step * direction) - function(x.detach() - step * direction)) / (2 * step)

    assert_close(jvp(model, (x,), (direction,))[1], slope(model))
    assert_close(torch.autograd.grad(gradient(x), x, direction)[0], slope(gradient))
