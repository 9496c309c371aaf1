import json
import os
import subprocess
import sys

import pytest
import timm
import torch
from safetensors.torch import save_file
from timm.models import save_for_hf

from helpers import NARROW, SWIN, SWITCHED, TINY, assert_close, assert_same_weights, from_folder, load, narrow
from timm_refined import WeightsError

pytestmark = pytest.mark.filterwarnings("ignore::timm_refined.UnadaptedWeightsWarning")


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "switches"), SWITCHED, ids=str)
def test_our_own_weights_pass_through_unchanged(name, switches):
    model = narrow(name, **switches)
    assert_same_weights(load(name, model.state_dict(), **switches), model)


@pytest.mark.slow
@pytest.mark.parametrize("head", [{}, {"num_classes": 3}, {"features_only": True}], ids=str)
@pytest.mark.parametrize(
    ("saved", "saved_kwargs", "wanted", "wanted_kwargs", "message"),
    [
        ("refined_tiny", {}, "winter_vit_tiny", {}, "of a Refined Transformer.*model is a WINter-ViT"),
        ("winter_vit_tiny", {}, "refined_tiny", {}, "of a WINter-ViT.*model is a Refined Transformer"),
        ("refined_tiny", {"cbam": False}, "refined_tiny", {}, "cbam=False; .*cbam=True"),
        ("refined_tiny", {}, "refined_tiny", {"cbam": False}, "cbam=True; .*cbam=False"),
        ("winter_vit_tiny", {"hlsa": False}, "winter_vit_tiny", {}, "hlsa=False.*; .*hlsa=True"),
        ("winter_vit_tiny", {}, "winter_vit_tiny", {"stage_skip": False}, "skip=True; .*skip=False"),
        ("refined_tiny", {"depths": (2, 2, 4, 2)}, "refined_tiny", {}, r"\(2, 2, 4, 2\).*; .*\(2, 2, 2, 2\)"),
        (SWIN, {"depths": (2, 2, 4, 2)}, "refined_tiny", {}, r"Swin with depths=\(2, 2, 4, 2\).*Unexpected"),
        (SWIN, {}, "winter_vit_tiny", {"depths": (2, 2, 4, 2)}, r"Swin with depths=\(2, 2, 2, 2\).*Missing"),
        (SWIN, {"embed_dim": 32}, "refined_tiny", {}, r"patch_embed.proj.weight is \(32, 3, 4, 4\) instead of"),
        (SWIN, {"num_heads": (2, 2, 4, 8)}, "winter_vit_tiny", {}, r"table is \(169, 2\) instead of \(169, 1\)"),
        (SWIN, {"in_chans": 5}, "winter_vit_tiny", {}, r"\(16, 5, 4, 4\) instead of \(16, 3, 4, 4\)"),
        ("swinv2_tiny_window8_256", {}, "refined_tiny", {}, "neither Swin"),
    ],
)
def test_other_weights_are_refused_by_name(saved, saved_kwargs, wanted, wanted_kwargs, message, head):
    with pytest.raises(WeightsError, match=message):
        load(wanted, narrow(saved, **saved_kwargs).state_dict(), **wanted_kwargs, **head)


def test_an_unrelated_model_is_refused():
    with pytest.raises(WeightsError, match="neither Swin"):
        load("refined_tiny", timm.create_model("test_resnet").state_dict(), num_classes=3)


@pytest.mark.parametrize("name", [SWIN, "refined_tiny"])
@pytest.mark.parametrize("key", ["norm.bias", "head.fc.bias", "head.fc.weight", "layers.1.blocks.1.attn.qkv.weight"])
def test_one_missing_tensor_is_named(name, key):
    weights = narrow(name).state_dict()
    del weights[key]
    with pytest.raises(WeightsError, match=key.removesuffix(".weight")):
        load("refined_tiny", weights)


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda _: b"", lambda _: b"<html>404</html>"])
def test_a_damaged_file_is_refused(tmp_path, suffix, damage):
    path = tmp_path / f"weights{suffix}"
    (torch.save if suffix == ".pth" else save_file)(narrow("refined_tiny").state_dict(), path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(WeightsError, match=f"weights{suffix}: it is damaged"):
        load("refined_tiny", file=path)


def test_things_that_are_not_weights_are_refused(tmp_path):
    weights = narrow("refined_tiny").state_dict()
    with pytest.raises(WeightsError, match=r"norm\.bias holds NaN"):
        load("refined_tiny", weights | {"norm.bias": weights["norm.bias"] * torch.nan})
    with pytest.raises(WeightsError, match="'epoch' is not a tensor"):
        load("refined_tiny", {"epoch": 3})
    with pytest.raises(WeightsError, match="empty"):
        load("refined_tiny", {})
    with pytest.raises(WeightsError, match="no such file"):
        load("refined_tiny", file=tmp_path / "absent.pth")


def test_no_load_runs_code_from_a_file(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": MakesAFolder()}, tmp_path / "weights.pth")
    with pytest.raises(WeightsError, match="plain tensors"):
        load("refined_tiny", file=tmp_path / "weights.pth")
    assert not (tmp_path / "ran").exists()


def test_a_folder_whose_config_and_head_disagree_is_refused(tmp_path):
    save_for_hf(narrow("refined_tiny"), tmp_path, safe_serialization=True)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_classes": 11}))
    with pytest.raises(WeightsError, match=r"11 classes.*have 10"):
        from_folder(tmp_path)


@pytest.mark.parametrize(
    "kwargs", [{"in_chans": 1}, {"in_chans": 5}, {"img_size": 96}, {"window_size": 12}, {"patch_size": 2}], ids=str
)
def test_resizing_gives_what_timm_gives_for_swin(kwargs):
    weights = narrow(SWIN, num_classes=1000).state_dict()
    assert_same_weights(
        load("winter_vit_tiny", weights, ehsa=False, hlsa=False, stage_skip=False, **kwargs),
        load(SWIN, weights, **kwargs),
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", TINY)
@pytest.mark.parametrize(
    "saved", [{}, {"img_size": (32, 128)}, {"window_size": (3, 5)}, {"window_size": (1, 5)}], ids=str
)
@pytest.mark.parametrize("wanted", [{"img_size": (128, 32)}, {"img_size": 384, "window_size": (5, 3)}], ids=str)
def test_our_folders_open_at_other_sizes_as_set_input_size_would_give(name, saved, wanted, tmp_path):
    model = narrow(name, **saved).double()
    save_for_hf(model, tmp_path, safe_serialization=True)
    reloaded = from_folder(tmp_path, dtype=torch.float64, **wanted)
    model.set_input_size(**{"window_size": saved.get("window_size", 7)} | wanted)
    x = torch.randn(1, 3, 70, 90, dtype=torch.float64)
    assert_close(reloaded(x), model(x))


@pytest.mark.parametrize("name", TINY)
def test_our_weights_open_with_other_channels(name, tmp_path):
    model = narrow(name).double()
    save_for_hf(model, tmp_path, safe_serialization=True)
    x = torch.randn(1, 1, 64, 64, dtype=torch.float64)
    assert_close(from_folder(tmp_path, in_chans=1).double()(x), model(x.expand(-1, 3, -1, -1)), 1e-5)


@pytest.mark.slow
def test_a_failed_download_says_what_was_wanted_and_how_to_supply_it(tmp_path):
    code = "import timm, timm_refined; timm.create_model('refined_small.swin_in1k', pretrained=True)"
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    error = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True).stderr
    assert "weights for refined_small from timm/swin_small_patch4_window7_224.ms_in1k" in error
    assert "pretrained_cfg_overlay={'file': PATH}" in error


@pytest.mark.parametrize("script", ["older", "newer"])
def test_pretrained_path_starts_a_new_head_without_the_tags_name_or_licence(script, tmp_path):
    torch.manual_seed(1)
    save_file((old := narrow("winter_vit_tiny")).state_dict(), tmp_path / "old.safetensors")
    overlay = {"file": str(tmp_path / "old.safetensors"), "num_classes": -1}
    arguments = NARROW | {"pretrained": True, "num_classes": old.num_classes, "pretrained_cfg_overlay": overlay}
    if script == "newer":  # which merges the overlay into the config
        arguments = timm.models.resolve_model_input_args("winter_vit_tiny", {}, **arguments)
    torch.manual_seed(2)
    new = timm.create_model(**{"model_name": "winter_vit_tiny"} | arguments)
    assert_same_weights(new.layers, old.layers)
    assert torch.cosine_similarity(new.head.fc.weight.flatten(), old.head.fc.weight.flatten(), 0).abs() < 0.2
    assert (new.pretrained_cfg["tag"], new.pretrained_cfg["license"]) == (None, None)
