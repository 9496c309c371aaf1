import torch

from timm_refined.layers.groups import hide


def test_padding_gets_no_weight_however_low_the_real_scores_are():
    weights = hide(torch.tensor([[-1e4, -1e4, 0.0]]).double(), torch.tensor([[True, True, False]]), 1).softmax(1)
    assert weights.tolist() == [[0.5, 0.5, 0.0]]
