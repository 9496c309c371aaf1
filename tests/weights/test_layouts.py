"""Swins as other code saves them."""

import pytest
import torch
import torchvision

from helpers import NARROW, SWIN, TINY, assert_close, assert_same_weights, load, narrow, randomise
from timm_refined import WeightsError

pytestmark = pytest.mark.filterwarnings("ignore::timm_refined.UnadaptedWeightsWarning")
OFF = {"ehsa": False, "hlsa": False, "stage_skip": False}


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "model.", "net._orig_mod."])
@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_the_outputs_are_the_sources(library, prefix, tmp_path):
    theirs = torchvision.models.SwinTransformer([4, 4], 16, [2] * 4, [1, 2, 4, 8], [7, 7], num_classes=5)
    swin, x = randomise(theirs if library == "torchvision" else narrow(SWIN)), torch.randn(2, 3, 224, 224).double()
    torch.save({"state_dict": prefixed(prefix, swin.state_dict()), "epoch": 3}, tmp_path / "lightning.ckpt")
    assert_close(load("winter_vit_tiny", file=tmp_path / "lightning.ckpt", **OFF).double()(x), swin.double()(x), 1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["list", "hook", pytest.param("fx", marks=pytest.mark.slow), "getter"])
@pytest.mark.parametrize("indices", [(0, 1, 2, 3), (0, 1)], ids=str)
@pytest.mark.parametrize("name", [SWIN, *TINY])
def test_a_feature_extractors_weights_load_into_one(name, route, indices):
    features = {"features_only": True, "out_indices": indices, "feature_cls": route}
    saved, x = narrow(name, **features), torch.randn(1, 3, 224, 224).double()
    model = load(
        *(("winter_vit_tiny",) if name == SWIN else (name,)),
        saved.state_dict(),
        **features,
        **OFF if name == SWIN else {},
    )
    assert_close(model.double()(x), saved.double()(x), 1e-10)


@pytest.mark.parametrize("name", TINY)
def test_swins_feature_extractor_converts_as_the_whole_swin_does(name):
    swin, features = narrow(SWIN, num_classes=1000).state_dict(), {"features_only": True, "out_indices": (0, 1)}
    assert_same_weights(load(name, load(SWIN, swin, **features).state_dict(), **features), load(name, swin, **features))


@pytest.mark.parametrize(("kwargs", "missing"), [({}, "layers.2"), ({"features_only": True}, "layers.2")])
def test_a_feature_extractors_weights_fill_no_larger_model(kwargs, missing):
    with pytest.raises(WeightsError, match=f"Missing: {missing}"):
        load("refined_tiny", narrow("refined_tiny", features_only=True, out_indices=(1,)).state_dict(), **kwargs)
    with pytest.raises(WeightsError, match=r"Missing: norm\.weight"):
        load("refined_tiny", narrow("refined_tiny", features_only=True).state_dict())


def mmdetection(weights):
    renamed = {key.replace("layers.", "stages.").replace(".attn.", ".attn.w_msa."): v for key, v in weights.items()}
    return prefixed("backbone.", renamed)


@pytest.mark.parametrize(
    ("change", "key"),
    [
        (mmdetection, "backbone.head."),
        (lambda weights: prefixed("backbone.", weights) | {"neck.weight": torch.ones(1)}, "neck.weight"),
        (lambda weights: prefixed("student.", weights) | prefixed("teacher.", weights), "teacher."),
    ],
)
@pytest.mark.parametrize("strict", [True, False])
def test_another_layout_is_refused_with_its_own_keys(change, key, strict):
    with pytest.raises(WeightsError, match=f"layout that we do not read.*{key}") as error:
        load("refined_tiny", change(narrow(SWIN).state_dict()), pretrained_strict=strict)
    assert "depths" not in str(error.value)


def test_a_filter_gets_the_keys_as_saved_and_a_model():
    def to_timm(weights, model):
        assert model.embed_dim == NARROW["embed_dim"]
        return {key.replace("stages.", "layers.").replace(".w_msa.", "."): value for key, value in weights.items()}

    swin = narrow(SWIN).state_dict()
    assert_same_weights(
        load("refined_tiny", mmdetection(swin), pretrained_filter_fn=to_timm), load("refined_tiny", swin)
    )


def test_without_strictness_missing_and_extra_tensors_are_named_but_a_wrong_shape_is_refused():
    weights = narrow("refined_tiny").state_dict()
    weights["extra"] = weights.pop("norm.bias")
    with pytest.warns(UserWarning, match=r"Missing: norm\.bias\. Unexpected: extra\."):
        model = load("refined_tiny", weights, pretrained_strict=False)
    assert_close(model.norm.weight, weights["norm.weight"], 0)
    with pytest.raises(WeightsError, match="Wrong shape"):
        load("refined_tiny", weights | {"norm.weight": torch.ones(3)}, pretrained_strict=False)
