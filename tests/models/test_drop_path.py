import pytest
import torch
from timm.layers import DropPath

from helpers import TINY, assert_close, narrow
from timm_refined.models import drop_path


def step(model, x, seed):
    torch.manual_seed(seed)
    logits = model(x)
    return logits, *torch.autograd.grad(logits.square().sum(), list(model.parameters())), torch.rand(1)


@pytest.mark.parametrize("name", TINY)
@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_seed_gives_the_outputs_and_gradients_of_timms_drop_path(name, batch, checkpointing, monkeypatch):
    model = narrow(name, img_size=64, drop_path_rate=0.8).double().train()
    model.set_grad_checkpointing(checkpointing)
    x = torch.randn(batch, 3, 64, 64, dtype=torch.float64)
    results = [step(model, x, seed) for seed in range(3)]
    monkeypatch.setattr(drop_path, "eager_on_cpu", lambda _: False)
    assert_close(results, [step(model, x, seed) for seed in range(3)], 1e-9)


@pytest.mark.parametrize("scale_by_keep", [False, True])
def test_only_kept_images_take_the_branch_unless_a_hook_watches(scale_by_keep):
    block, x, batches = torch.nn.Sequential(DropPath(0.5, scale_by_keep)), torch.ones(40, 1, 1, 1), []

    def branch(x):
        batches.append(len(x))
        return x

    out = drop_path.add_branch(block, x, branch, block[0])
    assert out.unique().tolist() == [1, 3 if scale_by_keep else 2]
    assert batches == [(out > 1).sum()]
    block[0].register_forward_hook(lambda *_: None)
    drop_path.add_branch(block, x, branch, block[0])
    assert batches[1:] == [40]
