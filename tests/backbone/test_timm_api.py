import re

import pytest
import timm
import torch
from timm.optim import create_optimizer_v2

from helpers import NARROW, SWIN, assert_close, narrow


def stage_outputs(model, x):
    x, outputs = model.patch_embed(x), []
    for stage in model.layers:
        outputs.append(x := stage(x))
    return outputs


@pytest.mark.slow
@pytest.mark.parametrize("route", ["list", "dict", "hook", "fx", "getter"])
@pytest.mark.parametrize("indices", [(0, 1, 2, 3), (1, 2)])
def test_every_route_to_features_gives_the_stages_outputs(name, model, route, indices):
    overlay = {"state_dict": model.state_dict()}
    extractor = timm.create_model(
        name, True, pretrained_cfg_overlay=overlay, features_only=True, feature_cls=route, out_indices=indices, **NARROW
    ).eval()
    x = torch.randn(2, 3, 224, 224, dtype=torch.float64)
    features = extractor.double()(x)
    features = list(features.values()) if route == "dict" else features
    if route == "getter":
        features = [feature.permute(0, 2, 3, 1) for feature in features]
    expected = stage_outputs(model.double(), x)
    assert_close(features, [expected[index] for index in indices], 0)
    assert extractor.feature_info.channels() == [16 * 2**index for index in indices]
    assert extractor.feature_info.reduction() == [4 * 2**index for index in indices]


def test_pruning_keeps_the_features_and_no_unused_parameter(model):
    x = torch.randn(1, 3, 224, 224)
    expected = stage_outputs(model, x)[1].permute(0, 3, 1, 2)
    model.prune_intermediate_layers([1])
    (feature,) = model.forward_intermediates(x, indices=[1], intermediates_only=True)
    assert_close(feature, expected, 0)
    feature.sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_heads_and_pooling(name, model):
    x = torch.randn(2, 3, 224, 224)
    features = model.forward_features(x)
    assert_close(model.forward_head(features), model(x), 0)
    assert_close(model.forward_head(features, pre_logits=True), features.mean((1, 2)), 1e-5)
    model.reset_classifier(0, "max")
    assert_close(model(x), features.amax((1, 2)), 0)
    assert narrow(name, num_classes=0, global_pool="")(x).shape == (2, 7, 7, 128)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("resize", "built"),
    [({"img_size": 448}, {"img_size": 448, "window_size": 14}), ({"img_size": (96, 160), "window_size": (3, 5)}, {})],
)
def test_set_input_size_gives_the_model_built_for_that_size(name, model, resize, built):
    model.double().set_input_size(**resize)
    expected = narrow(name, **resize | built).double()
    expected.load_state_dict(model.state_dict())
    x = torch.randn(1, 3, *model.patch_embed.img_size, dtype=torch.float64)
    assert_close(model(x), expected(x), 0)


@pytest.mark.slow
def test_grad_checkpointing_changes_no_gradient_and_keeps_less(model):
    x, results = torch.randn(2, 3, 224, 224), []
    for enabled in (False, True):
        model.train().set_grad_checkpointing(enabled)
        torch.manual_seed(0)
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t, kept=kept: kept.append(t.numel()) or t, lambda t: t):
            loss = model(x).square().sum()
        results.append((sum(kept), torch.autograd.grad(loss, list(model.parameters()))))
    assert results[1][0] < results[0][0] / 3
    assert_close(results[1][1], results[0][1], 1e-4)


@pytest.mark.slow
def test_built_on_meta_and_filled_later(name, model):
    empty = timm.create_model(name, **NARROW, num_classes=10, device="meta", dtype=torch.float64).eval()
    assert {(p.device.type, p.dtype) for p in empty.parameters()} == {("meta", torch.float64)}
    x = torch.randn(1, 3, 224, 224, dtype=torch.float64)
    assert empty(x.to("meta")).shape == (1, 10)
    empty.to_empty(device="cpu").init_weights()
    empty.load_state_dict(model.state_dict())
    assert_close(empty(x), model.double()(x), 0)


@pytest.mark.parametrize("coarse", [False, True])
def test_layer_decay_groups_are_swins(model, coarse):
    def groups(model):
        return timm.models.group_parameters(model, model.group_matcher(coarse), reverse=True)

    swin = groups(narrow(SWIN))
    for key, group in groups(model).items():
        twin = re.sub(r"(blocks\.\d+)\..*", r"\1.norm1.weight", key).replace(".skip", ".downsample.norm.weight")
        assert group == swin[twin], key


def test_only_linear_and_convolution_weights_decay(model):
    groups = create_optimizer_v2(model, "adamw", lr=1e-3, weight_decay=0.05, layer_decay=0.8).param_groups
    decayed = {parameter for group in groups if group["weight_decay"] for parameter in group["params"]}
    assert decayed == {m.weight for m in model.modules() if isinstance(m, torch.nn.Linear | torch.nn.Conv2d)}
    assert model.no_weight_decay() == {key for key in model.state_dict() if not key.endswith((".weight", ".bias"))}
