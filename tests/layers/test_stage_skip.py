import pytest
import torch

import literal
from helpers import assert_close
from timm_refined.layers.stage_skip import shortcut


@pytest.mark.parametrize("size", [(56, 56), (15, 19), (4, 7), (1, 1)])
def test_matches_the_equation(size):
    x = torch.randn(2, *size, 6, dtype=torch.float64)
    assert_close(shortcut(x), torch.stack([literal.shortcut(image) for image in x]))
