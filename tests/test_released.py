"""Model folders saved by earlier releases open whole and give the outputs that they gave. Never remake them."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from helpers import TINY, assert_close, from_folder, kl

RELEASED = Path(__file__).parent / "released"


@pytest.mark.parametrize("name", TINY)
def test_a_folder_of_0_1_0(name):
    model, saved = from_folder(RELEASED / "0.1.0" / name), load_file(RELEASED / "0.1.0" / "outputs.safetensors")
    with torch.no_grad():
        assert kl(saved[name], model(saved["images"].float())) < 1e-4
        assert_close(model.double()(saved["images"].double()), saved[name], 1e-10)
