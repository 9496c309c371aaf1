from copy import deepcopy

import pytest
import torch
from timm.layers import Mlp
from torch.utils.flop_counter import FlopCounterMode

from helpers import assert_close, operations
from timm_refined.models.mlp import LeanMlp


def pair(**kwargs):
    mlp = Mlp(8, 32, **kwargs).double()
    return mlp, LeanMlp(deepcopy(mlp)), torch.randn(5, 8, dtype=torch.float64)


def gradients(mlp, x):
    torch.manual_seed(0)
    return torch.autograd.grad(mlp(x).square().sum(), list(mlp.parameters()))


@pytest.mark.parametrize("kwargs", [{}, {"drop": 0.5}, {"act_layer": lambda: torch.nn.SiLU(inplace=True)}])
def test_has_timms_gradients(kwargs):
    mlp, lean, x = pair(**kwargs)
    assert_close(gradients(lean, x), gradients(mlp, x), 0)


def test_keeps_one_hidden_tensor_where_timm_keeps_two_and_repeats_no_product():
    def kept_and_flops(mlp, x):
        shapes = []
        hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: shapes.append(t.shape) or t, lambda t: t)
        with hooks, FlopCounterMode(display=False) as counter:
            counter.mod_tracker.__exit__()  # its global hooks would turn the recomputation off
            gradients(mlp, x)
        return shapes.count((5, 32)), counter.get_total_flops()

    mlp, lean, x = pair()
    (kept, flops), (lean_kept, lean_flops) = kept_and_flops(mlp, x), kept_and_flops(lean, x)
    assert (kept, lean_kept) == (2, 1)
    assert lean_flops == flops > 0


@pytest.mark.parametrize(
    "kwargs", [{}, {"drop": 0.5}, {"act_layer": torch.nn.SiLU}, {"norm_layer": torch.nn.LayerNorm}]
)
def test_has_timms_values_without_gradients(kwargs):
    def values(mlp):
        torch.manual_seed(0)
        return mlp(x)

    mlp, lean, x = pair(**kwargs)
    with torch.no_grad():
        assert_close(values(lean), values(mlp), 0)
        assert ("gelu_" in operations(lean, x)) == (not kwargs)


def test_what_a_hook_has_seen_is_not_overwritten():
    mlp, lean, x = pair()
    seen = []
    lean.fc1.register_forward_hook(lambda _, __, out: seen.append(out))
    with torch.no_grad():
        lean(x)
    assert_close(seen, [mlp.fc1(x)], 0)


def test_a_hook_is_called_once():
    _, lean, x = pair()
    calls = []
    lean.act.register_forward_hook(lambda *_: calls.append(1))
    gradients(lean, x)
    assert calls == [1]


def test_works_under_torch_func():
    mlp, lean, x = pair()
    expected, actual = (torch.func.vmap(torch.func.grad(lambda row, m=m: m(row).sum()))(x) for m in (mlp, lean))
    assert_close(actual, expected, 0)
