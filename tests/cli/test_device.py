import pytest
import torch
from timm.models import save_for_hf

from helpers import SWIN, call, image_folders, narrow


@pytest.fixture(params=["predict", "explain", "adapt"])
def argv(request, tmp_path):
    photos = image_folders(tmp_path, "a", 2) / "train"
    name = SWIN if request.param == "adapt" else "refined_tiny"
    save_for_hf(
        narrow(name, depths=(2,), img_size=32),
        tmp_path / "model",
        {"label_names": list("abcdefghij")},
        safe_serialization=True,
    )
    return {
        "predict": ["predict", photos, "--model", tmp_path / "model"],
        "explain": ["explain", photos / "a/0.jpg", "--model", tmp_path / "model", "--out", tmp_path / "a.png"],
        "adapt": [
            "adapt",
            "--model",
            "winter_vit_tiny",
            "--images",
            photos,
            "--source",
            tmp_path / "model",
            "--out",
            tmp_path / "out",
        ],
    }[request.param]


@pytest.mark.slow
def test_the_cpu_can_be_chosen_over_a_gpu(argv, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert call(*argv, "--device", "cpu") == 0


@pytest.mark.parametrize(("device", "hint"), [("cuda:99", "Try --device cpu"), ("gpu", "such as cpu")])
def test_a_device_that_is_not_there_gives_one_line(argv, device, hint, capsys):
    assert call(*argv, "--device", device) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert hint in line


@pytest.mark.slow
def test_a_lack_of_memory_gives_one_line_and_any_other_failure_its_traceback(argv, capsys):
    def fail(*_):
        raise error

    with torch.nn.modules.module.register_module_forward_pre_hook(fail):
        error = torch.OutOfMemoryError("CUDA out of memory.\nSee the documentation.")
        assert call(*argv) == 1
        assert capsys.readouterr().err == "timm-refined: error: CUDA out of memory. Try --device cpu.\n"
        error = RuntimeError("CUDA error: invalid configuration argument")
        with pytest.raises(RuntimeError, match="invalid configuration"):
            call(*argv)
