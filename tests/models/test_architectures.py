from inspect import signature

import pytest
import timm
import torch
import torch.nn.functional as F
from timm.models.swin_transformer import SwinTransformer, WindowAttention
from torch.utils.flop_counter import FlopCounterMode

import literal
from helpers import NARROW, ROOT, SWIN, SWITCHED, TINY, assert_close, from_folder, narrow, randomise
from timm_refined import WeightsError, publish, register_variant
from timm_refined.models.trunk import Trunk
from timm_refined.tools.load import load_model

ALL = [*TINY, "refined_small", "winter_vit_conv_tiny"]


def assert_literal(model, name, switches, x, num_heads=NARROW["num_heads"]):
    if name.startswith("refined"):
        parts = {"clustered": True, "cbam_on": switches.get("cbam", True)}
    else:
        names = {"ehsa_on": "ehsa", "hlsa_on": "hlsa", "skip_on": "stage_skip"}
        parts = {part: switches.get(switch, True) for part, switch in names.items()}
    parts["conv_on"] = switches.get("local_conv", name == "winter_vit_conv_tiny")
    with torch.no_grad():
        last, features = model.forward_intermediates(x)
        for i, image in enumerate(x):
            expected = literal.stages(model, image, num_heads, **parts)
            assert_close([feature[i].permute(1, 2, 0) for feature in features], expected)
            assert_close(model.forward_head(last)[i], literal.logits(model, expected[-1]))


@pytest.mark.parametrize(
    ("name", "parameters", "drop_path"),
    [
        ("refined_tiny", 28_412_065, 0.2),
        ("winter_vit_tiny", 29_745_496, 0.2),
        ("refined_small", 49_828_981, 0.3),
        ("winter_vit_conv_tiny", 29_745_496 + 12 * (96 + 192 + 3 * 384 + 768), 0.2),
    ],
)
def test_registered_with_the_designed_size(name, parameters, drop_path):
    tags = ["swin_in1k", "swin_in22k_ft_in1k", *(["swin_in22k_transfer"] if "winter" in name else [])]
    assert set(timm.list_pretrained(f"{name}.*")) == {f"{name}.{tag}" for tag in tags}
    assert timm.get_pretrained_cfg(name).tag == ("swin_in22k_ft_in1k" if name == "refined_small" else "swin_in1k")
    model = timm.create_model(name, device="meta")
    assert sum(parameter.numel() for parameter in model.parameters()) == parameters
    assert model.layers[-1].blocks[-1].drop_path1.drop_prob == pytest.approx(drop_path)
    assert model.pretrained_cfg["fixed_input_size"] is False


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL)
def test_full_size_model_matches_the_equations(name):
    model = randomise(timm.create_model(name, weight_init="skip")).double()
    assert_literal(model, name, {}, torch.randn(1, 3, 224, 224, dtype=torch.float64), (3, 6, 12, 24))


@pytest.mark.parametrize(("name", "switches"), SWITCHED, ids=str)
def test_every_set_of_switches_matches_the_equations(name, switches):
    assert_literal(narrow(name, **switches).double(), name, switches, torch.randn(2, 3, 97, 130, dtype=torch.float64))


@pytest.mark.parametrize("name", TINY)
@pytest.mark.parametrize("largest", [(260, 260), pytest.param((1024, 1024), marks=pytest.mark.slow)], ids=str)
def test_one_instance_matches_the_equations_at_any_size_in_any_order(name, largest):
    model = narrow(name).double()
    for size in [(225, 301), (1, 1), (28, 28), largest, (33, 47), (16, 600), (224, 224)]:
        assert_literal(model, name, {}, torch.randn(1, 3, *size, dtype=torch.float64))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kwargs", "size"),
    [
        ({}, (224, 224)),
        (NARROW, (132, 260)),
        (NARROW | {"img_size": (64, 256), "window_size": (6, 5), "head_dim": 8, "qkv_bias": False}, (100, 120)),
        (NARROW | {"always_partition": True, "patch_size": 2}, (34, 50)),
    ],
)
def test_winter_vit_with_its_switches_off_is_swin(kwargs, size):
    swin = randomise(timm.create_model(SWIN, strict_img_size=False, **kwargs)).double()
    ours = timm.create_model("winter_vit_tiny", ehsa=False, hlsa=False, stage_skip=False, **kwargs).double().eval()
    ours.load_state_dict(swin.state_dict())
    x = torch.randn(2, 3, *size, dtype=torch.float64)
    assert_close(ours(x), swin(x), 1e-10)


@pytest.mark.parametrize(
    ("name", "argument"), [("refined_tiny", "ehsa"), ("winter_vit_tiny", "cbam"), ("refined_small", "depht")]
)
def test_an_unknown_argument_is_an_error(name, argument):
    with pytest.raises(TypeError, match=argument):
        timm.create_model(name, **{argument: False})


@pytest.mark.parametrize("value", ["false", "off", 2])
def test_a_switch_is_true_or_false(value):
    """train.py passes `--model-kwargs ehsa=false` on as text, which Python takes for true."""
    with pytest.raises(TypeError, match="ehsa must be True or False"):
        timm.create_model("winter_vit_tiny", ehsa=value)
    with pytest.raises(TypeError, match="cbam must be True or False"):
        timm.create_model("refined_tiny", cbam=value)


@pytest.mark.parametrize("value", [0, -1, 2.5, "16", True])
@pytest.mark.parametrize(
    ("name", "argument"), [("refined_tiny", "cluster_size"), ("winter_vit_tiny", "hlsa_summaries")]
)
def test_a_count_is_a_whole_number(name, argument, value):
    with pytest.raises(ValueError, match=f"{argument} must be a whole number"):
        timm.create_model(name, **NARROW, **{argument: value})


@pytest.mark.parametrize(("given", "built", "resized"), [(None, 49, 196), (98, 98, 98)])
def test_clusters_follow_the_window_unless_their_size_is_given(given, built, resized):
    model, x = narrow("refined_tiny", cluster_size=given), torch.randn(1, 28, 28, 16)
    assert model.layers[0].blocks[1].attn.cluster(x).shape[2] == built
    model.set_input_size(img_size=448)
    assert model.layers[0].blocks[1].attn.cluster(x).shape[2] == resized


def test_another_number_of_summaries_matches_the_equations():
    model = narrow("winter_vit_tiny", hlsa_summaries=3).double()
    assert {stage.blocks[1].hlsa.score.out_features for stage in model.layers} == {3}
    assert_literal(model, "winter_vit_tiny", {}, torch.randn(2, 3, 97, 130, dtype=torch.float64))


@pytest.mark.parametrize("name", TINY)
def test_every_argument_of_swin_reaches_the_blocks(name):
    kwargs = NARROW | {"mlp_ratio": (1, 2, 3, 4), "head_dim": (4, 8, 4, 8), "window_size": (7, 5, 14, (3, 4))}
    kwargs |= {"proj_drop_rate": 0.1, "attn_drop_rate": 0.2, "drop_path_rate": 0.3, "drop_rate": 0.4, "qkv_bias": False}
    kwargs |= {"norm_layer": timm.layers.RmsNorm, "img_size": (100, 180), "depths": (1, 2, 3, 2)}
    ours = dict(timm.create_model(name, **kwargs).named_modules())
    for key, module in timm.create_model(SWIN, **kwargs).named_modules():
        if not list(module.children()):
            assert repr(ours[key]) == repr(module), key
        for size in ("input_resolution", "output_resolution", "depth", "num_heads", "scale", "always_partition"):
            assert getattr(ours[key], size, None) == getattr(module, size, None), key


@pytest.mark.parametrize("name", TINY)
@pytest.mark.parametrize("deferred", [False, True])
def test_initial_values(name, deferred):
    model = timm.create_model(name, depths=(2, 2), num_heads=(3, 6))
    if deferred:
        randomise(model).init_weights()
    for key, value in model.named_parameters():
        if key.endswith(("skip", "norm_weight", "norm.weight", "norm1.weight", "norm2.weight")):
            assert (value == 1).all(), key
        elif key.endswith("cbam.conv.weight"):
            assert 0.09 < value.abs().max() <= 98**-0.5, key  # torch's default for a fan-in of 98
        elif key.endswith(("bias", "gate_weight")) and "patch_embed" not in key:
            assert (value == 0).all(), key
        elif value.dim() == 2:
            assert value.std().item() == pytest.approx(0.02, rel=0.15), key


@pytest.mark.slow
@pytest.mark.parametrize(("name", "switches"), SWITCHED, ids=str)
def test_every_parameter_gets_a_gradient(name, switches):
    model = timm.create_model(name, **NARROW | {"embed_dim": 64}, drop_path_rate=0.0, **switches)
    F.cross_entropy(model(torch.randn(2, 3, 70, 90)), torch.tensor([1, 2])).backward()
    assert [key for key, value in model.named_parameters() if value.grad is None or not value.grad.any()] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", TINY)
def test_a_narrow_model_overfits_a_small_batch(name):
    model = timm.create_model(name, **NARROW, num_classes=8, drop_path_rate=0.0)
    x, labels = torch.randn(8, 3, 56, 56), torch.arange(8)
    optimiser = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for _ in range(40):
        optimiser.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        optimiser.step()
    assert F.cross_entropy(model.eval()(x), labels) < 0.05


@pytest.mark.parametrize("name", TINY)
def test_the_config_has_the_size_that_the_model_was_built_for_or_given(name, tmp_path):
    model = narrow(name, img_size=(32, 96), in_chans=13)
    timm.models.save_for_hf(model, tmp_path, safe_serialization=True)
    assert from_folder(tmp_path).pretrained_cfg["input_size"] == (13, 32, 96)
    assert from_folder(tmp_path, img_size=48).pretrained_cfg["input_size"] == (13, 48, 48)
    model.set_input_size(img_size=64)
    timm.models.save_for_hf(model, tmp_path, safe_serialization=True)
    assert from_folder(tmp_path).pretrained_cfg["input_size"] == (13, 64, 64)
    assert load_model(tmp_path).pretrained_cfg["input_size"] == (13, 64, 64)
    assert load_model(from_folder(tmp_path, img_size=48)).pretrained_cfg["input_size"] == (13, 48, 48)
    timm.models.save_for_hf(model, tmp_path, safe_serialization=True, data_config={"img_size": 80})
    assert from_folder(tmp_path).pretrained_cfg["input_size"] == (13, 80, 80)  # it was fed another size


@pytest.mark.parametrize("name", TINY)
def test_a_resized_model_keeps_the_size_of_its_source_and_is_published_at_its_own(name, tmp_path):
    model = narrow(name)
    model.set_input_size(img_size=64)
    assert model.pretrained_cfg["input_size"] == (3, 224, 224)
    publish(model, tmp_path)
    assert from_folder(tmp_path).pretrained_cfg["input_size"] == (3, 64, 64)


def test_the_trunk_has_all_of_swins_arguments_in_their_order():
    assert list(signature(Trunk).parameters)[3:] == list(signature(SwinTransformer).parameters)


def test_the_nano_model_is_the_narrow_one_of_the_experiments_and_has_no_weights():
    model = randomise(timm.create_model("winter_vit_conv_nano", num_classes=100))
    assert sum(parameter.numel() for parameter in model.parameters()) == 607_072
    assert (model.pretrained_cfg["input_size"], model.pretrained_cfg["crop_pct"]) == ((3, 64, 64), 1.0)
    size = {"embed_dim": 32, "depths": (2, 2, 2), "num_heads": (2, 4, 8), "window_size": 4, "img_size": 64}
    narrowed = timm.create_model("winter_vit_conv_tiny", num_classes=100, drop_path_rate=0.0, **size)
    narrowed.load_state_dict(model.state_dict())
    x = torch.randn(4, 3, 64, 64)
    assert_close(model.train()(x), narrowed(x), 0)
    with pytest.raises(WeightsError, match=r"^winter_vit_conv_nano has no pretrained weights\. [^\n]*scratch\.$"):
        timm.create_model("winter_vit_conv_nano", pretrained=True)


@pytest.mark.parametrize("name", ["winter_vit_conv_nano", "nano_variant"])
def test_a_folder_of_the_nano_model_has_its_windows(name, tmp_path):
    register_variant("nano_variant", "winter_vit_conv_nano", hlsa=False)
    publish(model := randomise(timm.create_model(name, num_classes=3)), tmp_path)
    x = torch.randn(1, 3, 64, 64)
    assert_close(from_folder(tmp_path)(x), model(x), 0)
    model.set_input_size(img_size=32, window_size=2)
    assert_close(from_folder(tmp_path, img_size=32, window_size=2)(x), model(x), 1e-5)


def test_an_attention_that_cannot_take_ehsas_place_is_refused_when_the_model_is_built():
    with pytest.raises(TypeError, match="pass ehsa=False"):
        narrow("winter_vit_tiny", ehsa_layer=WindowAttention)


@pytest.mark.parametrize(
    "kwargs",
    [
        {"img_size": (224, 10**6)},
        {"depths": (2, 10**6)},
        {"embed_dim": 10**6},
        {"window_size": 999},
        {"hlsa_summaries": 10**9},
        {"depths": (1,) * 30},
        {"embed_dim": 2048, "depths": (99, 99)},
    ],
    ids=lambda kwargs: str(kwargs)[:40],
)
def test_a_model_past_the_limits_is_refused(kwargs):
    with pytest.raises(ValueError, match="limit"):
        timm.create_model("winter_vit_tiny", **kwargs)


def test_twice_the_width_and_size_of_swin_l_at_2048_px_is_within_the_limits():
    large = {"embed_dim": 384, "depths": (2, 2, 18, 2), "num_heads": (6, 12, 24, 48), "window_size": 24}
    assert timm.create_model("refined_tiny", img_size=4096, device="meta", **large).num_features == 3072


@pytest.mark.slow
def test_torchs_counter_gives_the_flops_of_the_manual():
    page = (ROOT / "docs" / "weights.md").read_text(encoding="utf-8")
    counts = {}
    for name in (SWIN, "refined_tiny"):
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            timm.create_model(name, device="meta")(torch.empty(1, 3, 224, 224, device="meta"))
        counts[name] = f"{counter.get_total_flops() / 2e9:.2f}"
    assert counts == {SWIN: "4.49", "refined_tiny": "4.52"}
    assert f"| `refined_tiny.swin_in1k` | 28,412,065 | {counts['refined_tiny']} |" in page
