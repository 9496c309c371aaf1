"""Each part of a converted model starts without effect, and must come to depend on its input."""

import pytest
import torch
import torch.nn.functional as F
from timm.optim import create_optimizer_v2

from helpers import SWIN, assert_close, load, narrow

pytestmark = pytest.mark.filterwarnings("ignore::timm_refined.UnadaptedWeightsWarning")
SMALL = {"embed_dim": 64, "depths": (2, 2), "num_heads": (2, 4), "window_size": 4, "img_size": 32, "drop_path_rate": 0}
BLOCK = "layers.0.blocks.1"
PARTS = {
    "refined_tiny": ["cbam.channel_gate", "cbam.spatial_gate"],
    "winter_vit_conv_tiny": ["attn.gate", "hlsa.proj", "local"],
}
RATES = {"adamw": 2e-3, "lamb": 5e-3, "lars": 1.0, "muon": 5e-3}


@pytest.fixture
def x():
    return torch.randn(8, 3, 32, 32) * torch.rand(8, 3, 1, 1) + torch.randn(8, 3, 1, 1)


def converted(name):
    return load(name, narrow(SWIN, **SMALL).state_dict(), **SMALL)


def train(model, optimiser, x):
    for _ in range(20):
        optimiser.zero_grad()
        F.cross_entropy(model(x), torch.arange(len(x))).backward()
        optimiser.step()


@torch.no_grad()
def dependence(model, part, x):
    """How much the part's output differs between two images."""
    outputs = []
    with model.get_submodule(f"{BLOCK}.{part}").register_forward_hook(lambda _, __, out: outputs.append(out)):
        model(x[:1])
        model(x[1:2])
    return (outputs[0] - outputs[1]).abs().max().item()


@pytest.mark.slow
@pytest.mark.parametrize("optimiser", ["adamw", "lamb", "lars", pytest.param("muon", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PARTS)
def test_under_an_optimiser(name, optimiser, x):
    model = converted(name)
    assert max(dependence(model, part, x) for part in PARTS[name]) < 1e-6
    train(model, create_optimizer_v2(model, optimiser, lr=RATES[optimiser], weight_decay=0.02), x)
    assert [part for part in PARTS[name] if not dependence(model, part, x) > 1e-4] == []
    assert name == "refined_tiny" or model.layers[1].skip.abs().max() > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("dora", [False, True])
@pytest.mark.parametrize(
    ("name", "target", "part"), [("refined_tiny", "fc2", "cbam.channel_gate"), ("winter_vit_tiny", "qkv", "hlsa.proj")]
)
def test_under_lora_and_dora(name, target, part, dora, x):
    import peft

    model = converted(name)
    expected = model(x)
    lora = peft.get_peft_model(model, peft.LoraConfig(target_modules=[target], use_dora=dora))
    assert_close(lora(x), expected, 1e-4)
    train(lora, torch.optim.AdamW(lora.parameters(), lr=2e-3), x)
    assert dependence(model, part, x) > 1e-4
