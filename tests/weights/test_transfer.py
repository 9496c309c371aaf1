"""The tag swin_in22k_transfer, on a narrow Swin."""

import pytest
import timm
import torch
from timm.models import save_for_hf

from helpers import (
    FED,
    NARROW,
    SWIN,
    SWITCHED,
    assert_close,
    assert_same_weights,
    from_folder,
    image_folders,
    load,
    narrow,
)
from timm_refined import adapt, predict, register_variant

TAG = "winter_vit_tiny.swin_in22k_transfer"
SMALL = {"img_size": 32}


@pytest.fixture(scope="module")
def swin():
    torch.manual_seed(0)
    return narrow(SWIN, num_classes=1000, **SMALL).state_dict()


@pytest.mark.parametrize("switches", [each for name, each in SWITCHED if name == "winter_vit_tiny"], ids=str)
def test_it_differs_from_the_older_tag_only_in_the_last_skip_and_the_head(switches, swin):
    older = load("winter_vit_tiny.swin_in22k_ft_in1k", swin, num_classes=0, **SMALL | switches)
    if switches["stage_skip"]:
        assert not older.layers[3].skip.any()
        torch.nn.init.ones_(older.layers[3].skip)
    assert_same_weights(load(TAG, swin, **SMALL | switches), older)


@pytest.mark.parametrize("overlay", [{}, {"num_classes": -1}, {"num_classes": 1000}], ids=str)
def test_a_head_of_1000_classes_is_new_too(overlay, swin):
    overlay = overlay | {"state_dict": swin}
    model = timm.create_model(TAG, True, num_classes=1000, pretrained_cfg_overlay=overlay, **NARROW | SMALL)
    assert model.layers[3].skip.eq(1).all()
    assert model.head.fc.weight.shape == swin["head.fc.weight"].shape
    assert not model.head.fc.weight.equal(swin["head.fc.weight"])


def test_as_a_recent_train_py_builds_it_from_an_offline_copy(swin, tmp_path):
    torch.save(swin, tmp_path / "swin.pth")
    overlay = {"file": str(tmp_path / "swin.pth"), "num_classes": -1, "crop_mode": "squash"}
    given = {"pretrained": True, "num_classes": 3, "pretrained_cfg_overlay": overlay, **NARROW | SMALL}
    model = timm.create_model(**timm.models.resolve_model_input_args(TAG, {"in_chans": 3}, **given))
    assert (model.num_classes, model.layers[3].skip.min()) == (3, 1)


def test_features_only_and_a_variant_get_the_skip(swin):
    register_variant("with_transfer", TAG, hlsa_summaries=2)
    x, model = torch.randn(1, 3, 32, 32), load("with_transfer", swin, **SMALL)
    assert (model.num_classes, model.layers[3].skip.min()) == (0, 1)
    features = load("with_transfer", swin, features_only=True, **SMALL)(x)
    assert_close(model.norm(features[-1]), model.forward_features(x))


def test_our_own_weights_load_as_they_were_saved(swin, tmp_path):
    trained = narrow(TAG, **SMALL)
    assert_same_weights(load(TAG, trained.state_dict(), **SMALL), trained)
    trained = narrow(TAG, ehsa=False, hlsa=False, stage_skip=False, **SMALL)  # which has only Swin's parameters
    trained.pretrained_cfg["tag"] = "swin_in22k_transfer"
    save_for_hf(trained, tmp_path, safe_serialization=True)
    assert_same_weights(from_folder(tmp_path), trained)


def test_adapt_converts_under_the_tag_too(swin, tmp_path):
    torch.save(swin, tmp_path / "swin.pth")
    adapt(TAG, image_folders(tmp_path, "a", 1), tmp_path / "out", tmp_path / "swin.pth", **FED | {"size": (32, 32)})
    model = from_folder(tmp_path / "out")
    assert (model.num_classes, model.layers[3].skip.min(), model.layers[2].skip.max()) == (0, 1, 0)


@pytest.mark.slow
def test_predict_names_the_tag_that_has_classes(hub, image):
    with pytest.raises(ValueError, match=r"no classes\. winter_vit_tiny\.swin_in22k_ft_in1k has"):
        predict(image, TAG)
