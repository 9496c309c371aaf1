"""The real Swins from the Hub, with the adapters in the package."""

import os
import shutil
import subprocess
import sys

import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from helpers import SWIN, SWITCHED, TINY, assert_close, assert_same_weights, kl, succeeded
from timm_refined.tools.images import open_image
from timm_refined.tools.load import load_model
from timm_refined.tools.outputs import class_names
from timm_refined.weights.adapter import SHIPPED
from timm_refined.weights.read import read_weights

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("hub"),
    pytest.mark.filterwarnings("error::timm_refined.UnadaptedWeightsWarning"),
]


@pytest.fixture(scope="module")
def swin(hub):
    model = timm.create_model(SWIN).eval()
    model.load_state_dict(read_weights(timm.get_pretrained_cfg("refined_tiny")))
    return model


@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.iterdir()))
def test_the_adapter_is_small_and_an_offline_copy_gets_it(name, tmp_path):
    assert (SHIPPED / f"{name}.safetensors").stat().st_size < (2_000_000 if "small" in name else 1_000_000)
    repo, revision = timm.get_pretrained_cfg(name).hf_hub_id.split("@")
    copy = shutil.copy(hf_hub_download(repo, "model.safetensors", revision=revision), tmp_path)
    model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"file": copy})
    assert_same_weights(model, timm.create_model(name, pretrained=True))
    for key, value in load_file(SHIPPED / f"{name}.safetensors").items():
        assert_close(model.get_parameter(key), value, 0)


@pytest.mark.parametrize(("name", "switches"), SWITCHED, ids=str)
def test_any_switch_can_be_off(swin, name, switches):
    model = timm.create_model(name, pretrained=True, num_classes=5, **switches)
    assert model.get_classifier().out_features == 5
    distilled = not torch.equal(model.layers[0].blocks[0].norm1.weight, swin.layers[0].blocks[0].norm1.weight)
    assert distilled == switches.get("cbam", False)
    if switches.get("ehsa"):
        assert (model.layers[0].blocks[0].attn.norm_weight != 1).all()


@pytest.mark.parametrize("name", TINY)
def test_other_channels_size_and_window(name):
    model = timm.create_model(name, pretrained=True, in_chans=1, img_size=(96, 160), window_size=5).eval()
    assert model(torch.randn(1, 1, 96, 160)).isfinite().all()


@torch.no_grad()
def test_a_swin_without_an_adapter_is_calibrated_as_it_loads(swin, data):
    overlay = {"state_dict": swin.state_dict() | {"head.fc.bias": swin.head.fc.bias + 1e-3}}
    model = timm.create_model("winter_vit_tiny", pretrained=True, pretrained_cfg_overlay=overlay).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    x = torch.stack([transform(open_image(path)) for path in sorted((data / "photos").iterdir())[7::50]])
    assert kl(swin(x), model(x)) < 0.03


def test_loads_from_the_cache_with_no_network(swin):
    code = "import timm, timm_refined; print(timm.create_model('refined_tiny', pretrained=True).norm.bias[0].item())"
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    result = succeeded(subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True))
    assert float(result.stdout) == swin.norm.bias[0].item()


@pytest.mark.parametrize("name", ["winter_vit_tiny.swin_in1k", "refined_tiny.swin_in22k_ft_in1k", "refined_small"])
def test_imagenets_names_go_with_the_head_of_a_tag(name):
    model = timm.create_model(name, pretrained=True)
    assert model.pretrained_cfg["tag"] == timm.get_pretrained_cfg(name).tag
    assert class_names(load_model(model).pretrained_cfg)[0] == "tench, Tinca tinca"
    torch.nn.init.normal_(model.head.fc.weight)
    assert class_names(load_model(model).pretrained_cfg)[0] == "0"
