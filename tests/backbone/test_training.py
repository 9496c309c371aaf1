import copy

import pytest
import torch

from ddp import ddp_process
from helpers import SWIN, SWITCHED, assert_close, kl, narrow, randomise
from timm_refined.layers import ClusterAttention
from timm_refined.layers.attention import PlainAttention

GPU = pytest.param("cuda", marks=pytest.mark.gpu)
HALF = [torch.float16, torch.bfloat16]


def small(name, **kwargs):
    """A model for 72x100, which pads windows and clusters and is quick in half precision on a CPU."""
    return narrow(name, img_size=(72, 100), **kwargs)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("dtype", HALF, ids=str)
def test_autocast_stays_finite_on_black_and_huge_inputs(name, device, dtype):
    model = small(name).to(device).train()
    x = torch.randn(3, 3, 72, 100, device=device) * torch.tensor([0, 1, 1000], device=device).view(3, 1, 1, 1)
    for initial_weights in (False, True):  # with their zero biases, a black image makes every token zero
        if initial_weights:
            model.init_weights()
        with torch.autocast(device, dtype):
            logits = model(x)
            loss = torch.nn.functional.cross_entropy(logits, torch.arange(3, device=device))
        assert logits.dtype == dtype
        assert logits.isfinite().all()
        assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(loss, list(model.parameters())))


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("dtype", HALF, ids=str)
def test_a_model_cast_to_half_precision_follows_float32(name, device, dtype):
    model, x = small(name), torch.randn(4, 3, 72, 100)
    expected = model(x)
    logits = model.to(device, dtype)(x.to(device, dtype))
    assert logits.dtype == dtype
    assert kl(expected, logits.cpu()) < 0.005


@pytest.mark.parametrize("device", [GPU])
def test_a_gpu_gives_the_cpus_outputs_and_gradients(name, device):
    def run(model, x):
        logits = model(x)
        return [value.cpu() for value in (logits, *torch.autograd.grad(logits.sum(), list(model.parameters())))]

    model, x = small(name).double(), torch.randn(2, 3, 72, 100, dtype=torch.float64)
    assert_close(run(copy.deepcopy(model).to(device), x.to(device)), run(model, x))


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", GPU])
def test_steps_with_a_gradient_scaler_lower_the_loss(name, device):
    """As `train.py --amp` trains. The scaler skips the first steps, until the gradients fit into float16."""
    model = narrow(name, img_size=40, depths=(2, 2), drop_path_rate=0.0).to(device).train()
    x, labels = torch.randn(4, 3, 40, 40, device=device), torch.arange(4, device=device)
    optimiser, scaler, losses = torch.optim.AdamW(model.parameters(), lr=2e-3), torch.amp.GradScaler(device), []
    for _ in range(15):
        optimiser.zero_grad()
        with torch.autocast(device, torch.float16):
            losses.append(torch.nn.functional.cross_entropy(model(x), labels))
        scaler.scale(losses[-1]).backward()
        scaler.step(optimiser)
        scaler.update()
    assert losses[-1] < 0.8 * losses[0]
    assert scaler.get_scale() >= 2**8


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("dtype", [torch.float32, *HALF], ids=str)
def test_fused_attention_in_padded_clusters_follows_the_equation(device, dtype):
    layer = randomise(ClusterAttention(64, 2)).to(device, dtype)
    x = torch.randn(3, 15, 19, 64, device=device, dtype=dtype, requires_grad=True)
    assert (layer.cluster(x) == 15 * 19).any()
    results = []
    for fused in (False, True):
        layer.fused_attn = fused
        out = layer(x)
        results.append(torch.cat([out, *torch.autograd.grad(out.square().sum(), x)]).float())
    assert (results[1] - results[0]).norm() < 8 * max(torch.finfo(dtype).eps, 1e-5) * results[0].norm()


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@torch.no_grad()
def test_a_model_compiled_for_a_gpu_gives_its_outputs(name, mode):
    model = narrow(name, img_size=40, depths=(2,)).cuda()
    compiled = torch.compile(model, mode=mode, fullgraph=True)
    for x in torch.randn(4, 2, 3, 40, 40, device="cuda"):  # a CUDA graph is replayed from the third call on
        assert kl(model(x), compiled(x)) < 1e-4


@pytest.mark.gpu
def test_a_batch_of_70_000_different_images_with_fused_attention(name):
    model = narrow(name, img_size=16, window_size=2, depths=(2,), num_heads=(2,)).cuda()
    for module in model.modules():
        if isinstance(module, PlainAttention):
            module.fused_attn = True
    x = torch.randn(70_000, 3, 16, 16, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        logits = model(x)
        assert kl(model(x[::1000]), logits[::1000]) < 0.005
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(logits.mean(), list(model.parameters())))


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", GPU])
def test_training_is_repeatable(name, device, request):
    def train():
        torch.manual_seed(0)
        model = small(name, attn_drop_rate=0.1, proj_drop_rate=0.1).to(device).train()
        optimiser = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            optimiser.zero_grad()
            model(torch.randn(4, 3, 72, 100, device=device)).square().mean().backward()
            optimiser.step()
        return model.state_dict()

    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    assert_close(train(), train(), 0)


@pytest.mark.slow
def test_two_ddp_processes_agree_with_one(tmp_path, request):
    models = [(SWIN, {})] if request.config.getoption("--swin") else SWITCHED
    cases = [(name, switches, checkpointing) for name, switches in models for checkpointing in (False, True)]
    torch.multiprocessing.spawn(ddp_process, (cases, (tmp_path / "store").as_uri()), nprocs=2)
