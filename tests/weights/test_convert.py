import copy
import re
import warnings

import pytest
import timm
import torch
from safetensors.torch import save_file

from helpers import NARROW, SWIN, SWITCHED, TINY, assert_close, assert_same_weights, kl, load, narrow, photo
from timm_refined import UnadaptedWeightsWarning
from timm_refined.weights import adapter
from timm_refined.weights.convert import convert_swin
from timm_refined.weights.parts import part_of

pytestmark = pytest.mark.filterwarnings("ignore::timm_refined.UnadaptedWeightsWarning")


@pytest.fixture
def swin():
    return narrow(SWIN, num_classes=6)


def microsoft_layout(swin):
    weights = dict(swin.named_buffers()) | swin.state_dict()
    move = lambda key: re.sub(r"(\d)\.downsample", lambda m: f"{int(m[1]) - 1}.downsample", key)  # noqa: E731
    return {"model": {move(key).replace("head.fc", "head"): value for key, value in weights.items()}}


@pytest.mark.parametrize(("name", "switches"), SWITCHED, ids=str)
def test_any_set_of_switches_loads_and_keeps_the_head(swin, name, switches):
    model = load(name, swin.state_dict(), **switches)
    assert model.num_classes == model.pretrained_cfg["num_classes"] == 6
    assert_close(model.head.fc.weight, swin.head.fc.weight, 0)


def test_hlsa_the_skips_and_the_convolution_start_without_effect(swin):
    x = torch.randn(2, 3, 224, 224, dtype=torch.float64)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UnadaptedWeightsWarning)
        model = load("winter_vit_conv_tiny", swin.state_dict(), ehsa=False)
    assert_close(model.double()(x), swin.double()(x), 1e-6)


@pytest.mark.parametrize("cbam", [True, False])
def test_a_single_cluster_attends_as_swin_does_without_its_position_bias(swin, cbam):
    block = load("refined_tiny", swin.state_dict(), cbam=cbam).layers[3].blocks[1]
    swin.layers[3].blocks[1].attn.relative_position_bias_table.data.zero_()
    x = torch.randn(2, 7, 7, 128)
    assert_close(block(x), swin.layers[3].blocks[1](x), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", TINY)
def test_new_parameters_are_the_same_on_every_load_and_can_all_learn(name):
    swin = narrow(SWIN, embed_dim=64)
    first = load(name, swin.state_dict(), embed_dim=64)
    torch.manual_seed(1)
    model = load(name, swin.state_dict(), embed_dim=64)
    assert_same_weights(first, model)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(2):
        optimiser.zero_grad()
        model(torch.randn(2, 3, 64, 64)).square().mean().backward()
        optimiser.step()
    assert [key for key, value in model.named_parameters() if part_of(key) and not value.grad.any()] == []


def test_a_users_swin_is_converted_to_refined_with_a_warning_and_left_unchanged(swin):
    before = copy.deepcopy(swin)
    with pytest.warns(UnadaptedWeightsWarning, match="timm-refined adapt"):
        load("refined_tiny", swin.state_dict())
    assert_same_weights(swin, before)


@pytest.mark.filterwarnings("error")
def test_a_users_swin_is_calibrated_for_winter_vit_in_the_same_way_on_every_load(swin):
    def norms(**kwargs):
        overlay = {"state_dict": swin.state_dict()}
        model = timm.create_model("winter_vit_tiny", True, pretrained_cfg_overlay=overlay, **NARROW, **kwargs)
        assert all(module.training for module in model.modules())
        return torch.cat([value for key, value in model.state_dict().items() if key.endswith("norm_weight")])

    torch.manual_seed(1)
    first, after_loading = norms(), torch.get_rng_state()
    torch.manual_seed(1)
    timm.create_model("winter_vit_tiny", **NARROW, num_classes=6)
    assert torch.equal(torch.get_rng_state(), after_loading)  # loading draws no more than building does
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        assert_close(norms(drop_path_rate=0.9), first, 0)
    assert_close(norms(dtype=torch.float64).float(), first, 0)

    x, model = (
        torch.stack([timm.data.create_transform()(photo(i)) for i in range(4)]),
        load("winter_vit_tiny", swin.state_dict()),
    )
    calibrated = kl(swin(x), model(x))
    model.load_state_dict(convert_swin(swin.state_dict(), model.state_dict()))
    assert calibrated < 0.5 * kl(swin(x), model(x))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda swin: swin.state_dict(),
        microsoft_layout,
        lambda swin: {"state_dict": {f"module.{key}": value for key, value in swin.state_dict().items()}, "epoch": 3},
        lambda swin: {"state_dict": narrow(SWIN).state_dict(), "state_dict_ema": swin.state_dict()},
    ],
    ids=["timm", "microsoft", "ddp", "ema"],
)
def test_every_layout_gives_the_same_model(swin, wrap, tmp_path):
    expected = load("refined_tiny", swin.state_dict())
    torch.save(wrap(swin), tmp_path / "swin.pth")
    assert_same_weights(load("refined_tiny", file=tmp_path / "swin.pth"), expected)
    assert_same_weights(load("refined_tiny", wrap(swin)), expected)


@pytest.mark.slow
def test_transformers_layout_gives_the_same_outputs(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.SwinConfig(**NARROW, num_labels=6, initializer_range=0.2)
    swin = transformers.SwinForImageClassification(config).eval()
    swin.save_pretrained(tmp_path)
    x = torch.randn(2, 3, 224, 224)
    for source in ({"file": tmp_path / "model.safetensors"}, {"state_dict": swin.state_dict()}):
        assert_close(load("winter_vit_tiny", ehsa=False, **source)(x), swin(x).logits, 1e-4)


@pytest.mark.parametrize(("num_classes", "kept"), [(6, True), (7, False), (1000, False), (0, False)])
def test_the_head_is_kept_where_it_fits(swin, num_classes, kept):
    model = load("refined_tiny", swin.state_dict(), num_classes=num_classes)
    assert model.num_classes == num_classes
    assert any(torch.equal(value, swin.head.fc.weight) for value in model.head.parameters()) == kept
    assert_close(model.norm.weight, swin.norm.weight, 0)


def test_train_pys_pretrained_path_asks_for_a_new_head(swin, tmp_path):
    save_file(swin.state_dict(), tmp_path / "swin.safetensors")
    overlay = {"file": str(tmp_path / "swin.safetensors"), "num_classes": -1}
    model = timm.create_model("refined_tiny", True, pretrained_cfg_overlay=overlay, num_classes=6, **NARROW)
    assert not model.head.fc.bias.any()
    assert_close(model.norm.weight, swin.norm.weight, 0)


def test_an_adapter_goes_only_over_the_swin_it_was_made_from(swin, tmp_path, monkeypatch):
    monkeypatch.setattr(adapter, "SHIPPED", tmp_path)
    key = "layers.0.blocks.0.norm1.bias"
    (tmp_path / "refined_tiny.tag.safetensors").write_bytes(
        adapter.adapter_bytes({key: torch.full((16,), 7.0)}, swin.state_dict())
    )

    def adapted(weights, **kwargs):
        return bool((load("refined_tiny", weights, **kwargs).get_parameter(key) == 7).all())

    with warnings.catch_warnings():
        warnings.simplefilter("error", UnadaptedWeightsWarning)
        assert adapted(swin.state_dict())
        assert adapted(microsoft_layout(swin), num_classes=3)
        assert not adapted(swin.state_dict(), cbam=False)
    for changed in ("head.fc.bias", "layers.2.blocks.1.attn.relative_position_bias_table"):
        assert not adapted(swin.state_dict() | {changed: swin.state_dict()[changed] + 1e-6})


def test_other_weights_lose_the_tag_and_only_its_own_have_its_licence(swin):
    converted, untrained = load("refined_tiny", swin.state_dict()), narrow("refined_tiny.swin_in1k")
    assert (converted.pretrained_cfg["tag"], converted.pretrained_cfg["license"]) == (None, None)
    assert (untrained.pretrained_cfg["tag"], untrained.pretrained_cfg["license"]) == ("swin_in1k", None)  # as in timm
