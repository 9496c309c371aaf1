import pytest
import torch
import torch.nn.functional as F

from helpers import assert_close
from timm_refined.layers.attention import fused_attention
from timm_refined.layers.groups import hide


def test_padding_gets_no_weight_however_low_the_real_scores_are():
    weights = hide(torch.tensor([[-1e4, -1e4, 0.0]]).double(), torch.tensor([[True, True, False]]), 1).softmax(1)
    assert weights.tolist() == [[0.5, 0.5, 0.0]]


@pytest.mark.parametrize("padded", [False, True])
def test_no_call_of_the_kernel_has_more_groups_than_cuda_takes(padded, monkeypatch):
    q, k, v = torch.randn(3, 70_000, 1, 2, 4)
    real = torch.rand(70_000, 2) < torch.tensor([1.1, 0.5]) if padded else None
    kernel, groups = F.scaled_dot_product_attention, []
    expected = kernel(q, k, v, real[:, None, None] if padded else None)
    assert_close(torch.jit.script(fused_attention)(q, k, v, real, 0.0), expected)
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda q, *rest: groups.append(len(q)) or kernel(q, *rest))
    assert_close(fused_attention(q, k, v, real, 0.0), expected)
    assert groups == [65_535, 4465]
