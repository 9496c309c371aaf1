import os
from pathlib import Path

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def _folder(variable, contents):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to the folder with {contents}")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="session")
def scripts():
    return _folder("TIMM_SCRIPTS", "timm's train.py and its sibling scripts")


@pytest.fixture(scope="session")
def data():
    return _folder("TIMM_REFINED_DATA", "imagenet-val, photos and trashnet")


@pytest.fixture(scope="session")
def hub():
    if os.environ.get("TIMM_REFINED_HUB") != "1":
        pytest.skip("set TIMM_REFINED_HUB=1 to download Swin-T (113 MB) from the Hugging Face Hub")
