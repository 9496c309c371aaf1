import pytest
import torch
from timm.models.swin_transformer import SwinTransformerBlock

import literal
from helpers import assert_close, randomise
from timm_refined.layers import ehsa, window_attention
from timm_refined.layers.ehsa import EHSA, score_moments
from timm_refined.layers.window_attention import FusedWindowAttention
from timm_refined.models.block import WindowBlock


@pytest.mark.parametrize("attention", [EHSA, FusedWindowAttention])
@pytest.mark.parametrize("size", [(56, 56), (15, 19), (2, 2)])
@pytest.mark.parametrize(("window", "shift"), [((7, 7), (0, 0)), ((7, 7), (3, 3)), ((4, 6), (0, 3))])
def test_matches_the_equation(attention, size, window, shift):
    swin_block = SwinTransformerBlock(12, (56, 56), num_heads=3, window_size=window, shift_size=shift)
    block = randomise(WindowBlock(swin_block, attention).double())
    x = torch.randn(2, *size, 12, dtype=torch.float64)
    expected = [literal.window_attention(block.attn, image, 3, window, shift, attention is EHSA) for image in x]
    for grad in (False, True):
        with torch.set_grad_enabled(grad):
            assert_close(block._attn(x), torch.stack(expected))


@pytest.mark.parametrize("size", [(14, 14), (15, 19), (2, 2)])
@pytest.mark.parametrize("shift", [(0, 0), (3, 3)])
@pytest.mark.parametrize(("attention", "module"), [(EHSA, ehsa), (FusedWindowAttention, window_attention)])
def test_fused_or_not_the_values_and_gradients_are_the_same(attention, module, size, shift, monkeypatch):
    swin_block = SwinTransformerBlock(12, (56, 56), num_heads=3, shift_size=shift)
    block = randomise(WindowBlock(swin_block, attention).double())
    x = torch.randn(2, *size, 12, dtype=torch.float64, requires_grad=True)
    expected = torch.stack([literal.window_attention(block.attn, one, 3, (7, 7), shift, module is ehsa) for one in x])
    inputs, weights = [x, *block.attn.parameters()], torch.randn_like(x)
    gradients = torch.autograd.grad(expected, inputs, weights)
    for on_cpu in (True, False):
        monkeypatch.setattr(module, "may_form_scores", lambda _, on_cpu=on_cpu: on_cpu)
        actual = block._attn(x)
        assert_close(actual, expected)
        assert_close(torch.autograd.grad(actual, inputs, weights), gradients)


def test_the_literal_norm_is_torchs_group_norm():
    layer = randomise(EHSA(12, 3).double())
    scores = torch.randn(3, 49, 49, dtype=torch.float64)
    gate = torch.sigmoid(layer.gate_weight * scores.mean((1, 2)) + layer.gate_bias)[:, None, None]
    expected = torch.nn.functional.group_norm((gate * scores)[None], 1, layer.norm_weight)[0]
    assert_close(literal.ehsa_scores(layer, scores, torch.ones(49, dtype=torch.bool)), expected)


def test_statistics_do_not_overflow_in_half_precision():
    q, k = (100 * torch.randn(2, 4, 3, 49, 32)).half()
    scores = q.double() @ k.double().mT / 32**0.5
    with torch.autocast("cpu", torch.float16):
        mean, mean_square = score_moments(q, k, None)
    torch.testing.assert_close(mean, scores.mean((2, 3)).float(), rtol=1e-4, atol=1e-3)
    torch.testing.assert_close(mean_square, scores.square().mean((2, 3)).float(), rtol=1e-4, atol=0)


def test_constant_scores_stay_finite():
    layer = EHSA(32, 1)
    x = 30 * torch.randn(64, 1, 32).expand(-1, 49, -1)
    layer(x).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())
