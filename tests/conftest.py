import os
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from timm.layers import set_fused_attn, use_fused_attn
from timm.models import save_for_hf

from fake_hub import FakeHub
from helpers import narrow, photo

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # deterministic cuBLAS needs it before CUDA starts


def pytest_addoption(parser):
    parser.addoption("--swin", action="store_true", help="run tests/backbone on timm's Swin-T instead, to compare")
    parser.addoption("--slow", action="store_true", help="run the long tests too")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("pass --slow to run the long tests")
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def environment():
    """Scripts set variables for the commands that they start. No later test may inherit those."""
    with patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def torch_cache(tmp_path_factory, monkeypatch):
    """Where `adapt` keeps its progress."""
    monkeypatch.setenv("TORCH_HOME", str(folder := tmp_path_factory.mktemp("torch")))
    return folder


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def float32(monkeypatch):
    """The commands take this processor for one without bfloat16, whatever it is."""
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict, raising=False)


@pytest.fixture(scope="session")
def small_folder(tmp_path_factory):
    torch.manual_seed(0)
    model = narrow("winter_vit_tiny", embed_dim=64, depths=(1,), num_heads=(2,), window_size=4, img_size=16)
    save_for_hf(model, folder := tmp_path_factory.mktemp("small"), safe_serialization=True)
    return folder


@pytest.fixture
def without_download(small_folder, monkeypatch):
    """`recipe` finds look-alikes with a small random model."""
    monkeypatch.setattr("timm_refined.commands.recipe.hold_out.DEFAULT_MODEL", small_folder)


@pytest.fixture
def image(tmp_path):
    photo().save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.fixture
def unfused():
    """Models built during the test write their attention out."""
    before = use_fused_attn(), use_fused_attn(experimental=True)
    set_fused_attn(False)
    yield
    set_fused_attn(*before)


@pytest.fixture(params=["fused", "unfused"])
def either_attention(request, monkeypatch):
    """In our own layers. timm's windows keep their default."""
    if request.param == "unfused":
        request.getfixturevalue("unfused")
    else:
        monkeypatch.setattr("timm_refined.layers.cluster_attention.use_fused_attn", lambda experimental: True)


def _folder(variable, contents):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to the folder with {contents}")
    os.environ[variable] = os.path.abspath(os.environ[variable])  # for commands that run in another folder
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def scripts():
    return _folder("TIMM_SCRIPTS", "timm's train.py and its sibling scripts")


@pytest.fixture(scope="session")
def data():
    return _folder("TIMM_REFINED_DATA", "imagenet-val, photos and trashnet")


@pytest.fixture(scope="session")
def hub():
    if os.environ.get("TIMM_REFINED_HUB") != "1":
        pytest.skip("set TIMM_REFINED_HUB=1 to download Swin-T and Swin-S (540 MB in all) from the Hugging Face Hub")


@pytest.fixture
def fake_hub(tmp_path_factory):
    with FakeHub(tmp_path_factory.mktemp("hf-home")) as server:
        yield server
        server.shutdown()
