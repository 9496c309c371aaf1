import pytest
import torch

from helpers import TINY, assert_close, narrow
from timm_refined.models import stage


@pytest.mark.parametrize("name", TINY)
def test_inference_runs_in_chunks_with_the_same_result_unless_a_hook_watches(name, monkeypatch):
    monkeypatch.setattr(stage, "CHUNK_VALUES", 2 * 16 * 16 * 16)
    model, x, batches = narrow(name).double(), torch.randn(5, 3, 64, 64, dtype=torch.float64), []
    expected, norm = model(x), model.layers[0].blocks[0].norm1
    monkeypatch.setattr(norm, "forward", lambda x, forward=norm.forward: batches.append(len(x)) or forward(x))
    with torch.no_grad():
        assert_close(model(x), expected, 1e-10)
        assert batches == [2, 2, 1]
        for register in (norm.register_forward_pre_hook, torch.nn.modules.module.register_module_forward_hook):
            batches.clear()
            with register(lambda *_: None):
                model(x)
            assert batches == [5]
