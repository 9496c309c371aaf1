import json
import shutil
import subprocess
import sys
import warnings
from argparse import Namespace
from pathlib import Path

import pytest
import timm
import torch
from matplotlib.text import Text
from timm.models import group_parameters, save_for_hf

import own_layers
import timm_refined
from helpers import (
    NARROW,
    SWIN,
    TINY,
    assert_close,
    call,
    from_folder,
    image_folders,
    load,
    narrow,
    randomise,
    succeeded,
)
from own_layers import SMALL, Branched, Gate, Stripes
from timm_refined import UnadaptedWeightsWarning, adapt, draw, explain, publish, register_variant
from timm_refined.weights import adapter

pytestmark = pytest.mark.filterwarnings("ignore::timm_refined.UnadaptedWeightsWarning")
LAYERS = {
    "striped": ("Stripes", "layers.1.blocks.1.attn.cluster"),
    "gated": ("Gate", "layers.1.blocks.1.cbam"),
    "biased": ("BiasedCBAM", "layers.1.blocks.1.cbam"),
    "branched": ("Branched", "layers.1.blocks.1.hlsa"),
    "merged": ("PatchMerging", "layers.1.shortcut"),
    "scaled": ("Scaled", "layers.1.blocks.0.attn"),
    "ungated": ("Ungated", "layers.1.blocks.0.attn"),
}


@pytest.fixture
def swin():
    return narrow(SWIN, **SMALL)


@pytest.fixture
def x():
    return torch.randn(2, 3, 64, 64)


def checkpoint(path, model, name, **args):
    torch.save({"args": Namespace(model=name, **args), "state_dict": model.state_dict()}, path)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_a_variant_uses_its_layer_and_reloads_under_its_own_name(name, x, tmp_path):
    model, calls = narrow(name), []
    model.get_submodule(LAYERS[name][1]).register_forward_hook(lambda layer, *_: calls.append(type(layer).__name__))
    expected = model(x)
    assert calls == [LAYERS[name][0]]
    publish(checkpoint(tmp_path / "last.pth.tar", model, name), tmp_path / "out")
    assert json.loads((tmp_path / "out" / "config.json").read_text())["architecture"] == name
    card = (tmp_path / "out" / "README.md").read_text()
    assert "import own_layers\n" in card
    assert "reading of its paper" not in card
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_close(from_folder(tmp_path / "out")(x), expected, 0)


@pytest.mark.parametrize("name", LAYERS)
def test_one_warning_names_the_layer_and_features_only_works(name, swin, x):
    with pytest.warns(UnadaptedWeightsWarning, match=LAYERS[name][0]) as caught:
        maps = load(name, swin.state_dict(), features_only=True)(x)
    assert len(caught) == 1
    assert [each.shape[1:] for each in maps] == [(16, 16, 16), (8, 8, 32), (4, 4, 64), (2, 2, 128)]


def test_own_parameters_keep_their_values_and_inherited_ones_are_converted(swin):
    qkv = swin.layers[0].blocks[1].attn.qkv.weight
    gated, biased = (load(name, swin.state_dict()).layers[0].blocks[1] for name in ("gated", "biased"))
    assert (gated.cbam.fc2.weight == 0.01).all()
    assert_close(gated.attn.qkv.weight, qkv, 0)
    assert (biased.cbam.bias == 0.5).all()
    assert not biased.cbam.conv.weight.any()
    assert_close(biased.attn.qkv.weight, 4 * qkv, 0)
    scaled = load("scaled", swin.state_dict()).layers[0].blocks[1].attn
    assert (scaled.gain == 0.9).all()
    assert_close(scaled.qkv.weight, qkv, 0)


@pytest.mark.parametrize("start", [SWIN, "winter_vit_tiny"])
def test_a_branch_that_starts_at_zero_changes_nothing_and_learns(start, x):
    weights = narrow(start, **SMALL).state_dict()
    model = load("branched", weights)
    assert_close(model(x), load("winter_vit_tiny", weights, **SMALL)(x))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(2):
        model(x).square().mean().backward()
        optimiser.step()
    assert all(value.grad.abs().max() > 1e-9 for value in model.layers[0].blocks[1].hlsa.branch.parameters())


def test_timms_init_weights_of_a_layer_is_honoured():
    class Started(Gate):
        def init_weights(self):
            torch.nn.init.ones_(self.fc2.weight)

    assert timm.create_model("refined_tiny", cbam_layer=Started, **SMALL).layers[0].blocks[1].cbam.fc2.weight.min() == 1


@pytest.mark.parametrize(
    ("name", "applies"), [("striped", True), ("branched", True), ("gated", False), ("biased", False)]
)
def test_the_adapter_of_the_base_is_used_where_it_applies(name, applies, swin, tmp_path, monkeypatch):
    monkeypatch.setattr(adapter, "SHIPPED", tmp_path)
    key, base = "layers.0.blocks.0.norm1.bias", "winter_vit_tiny" if name == "branched" else "refined_tiny"
    (tmp_path / f"{base}.tag.safetensors").write_bytes(
        adapter.adapter_bytes({key: torch.full((16,), 7.0)}, swin.state_dict())
    )
    assert (load(name, swin.state_dict()).get_parameter(key) == 7).all() == applies


def test_tags_defaults_and_names(swin, tmp_path, x):
    assert timm.list_pretrained("striped*") == ["striped.swin_in1k", "striped.swin_in22k_ft_in1k"]
    register_variant("three_stripes", "striped.swin_in22k_ft_in1k", num_classes=3)
    model = timm.create_model("three_stripes")
    assert (model.num_classes, model.pretrained_cfg["architecture"]) == (3, "three_stripes")
    assert timm.get_pretrained_cfg("three_stripes").tag == "swin_in22k_ft_in1k"
    assert model.pretrained_cfg["input_size"] == (3, 64, 64)
    publish(five := narrow("three_stripes", num_classes=5), tmp_path)
    assert_close(from_folder(tmp_path)(x), five(x), 0)
    register_variant(
        "from_my_swin", TINY[1], pretrained_cfg_overlay={"state_dict": swin.state_dict()}, ehsa=False, **SMALL
    )
    assert_close(timm.create_model("from_my_swin", pretrained=True).eval()(x), swin(x), 1e-5)
    for name, base in [(TINY[1], TINY[0]), ("resnet18", TINY[0]), ("a.b", TINY[0]), ("a b", TINY[0]), ("new", SWIN)]:
        with pytest.raises(ValueError, match=r"is taken|the base must be"):
            register_variant(name, base)


def test_a_layer_given_directly_is_never_saved_as_the_base(swin, tmp_path):
    for model in (timm_refined.refined_tiny(cluster_layer=Stripes, **SMALL), narrow("striped", cbam_layer=Gate)):
        with pytest.raises(ValueError, match="register_variant"):
            publish(model, tmp_path)
    save_for_hf(timm_refined.winter_vit_tiny(hlsa_layer=Branched, **SMALL), tmp_path / "timms")
    with pytest.raises(RuntimeError, match=r"Unknown model \(winter_vit_tiny\+hlsa_layer"):
        from_folder(tmp_path / "timms")
    save_for_hf(swin, tmp_path / "swin")
    with pytest.raises(ValueError, match="register_variant"):
        layer = {"cluster_layer": Stripes}
        adapt(TINY[0], image_folders(tmp_path, "a"), tmp_path / "out", tmp_path / "swin", model_kwargs=layer)
    with pytest.raises(TypeError, match="must be a class"):
        narrow(TINY[0], cluster_layer="own_layers.Stripes")
    with pytest.warns(UserWarning, match="cbam_layer is left out"):
        narrow("gated", cbam=False)


def test_a_shortcuts_parameters_learn_at_the_rate_of_the_patch_merging():
    model = timm.create_model("merged")
    group = group_parameters(model, model.group_matcher(), reverse=True)
    assert group["layers.2.shortcut.reduction.weight"] == group["layers.2.downsample.reduction.weight"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "key", "unread"),
    [
        ("striped", "clusters", ()),
        ("gated", "clusters", ("CBAM",)),
        ("biased", "spatial_gate", ()),
        ("merged", "pooling", ()),
        ("scaled", "temperature", ()),
    ],
)
def test_explain_reads_what_it_can_and_names_the_rest(name, key, unread, x):
    model = narrow(name)
    explanation = explain(model, x, (60, 33))
    values = explanation.blocks["layers.1.blocks.1"]
    assert (explanation.unread, key in values, "channel_gate" in values) == (
        unread,
        True,
        name in ("striped", "biased"),
    )
    assert (values["attention"][:, :, 4, 7] > 0).all()  # the point's own token
    texts = [text.get_text().replace("\n", " ") for text in draw(model, x[0], explain(model, x[:1])).findobj(Text)]
    assert any("cannot be drawn: CBAM" in text for text in texts) == bool(unread)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gated", "branched"])
def test_adapt_keeps_the_layer(name, swin, tmp_path):
    save_for_hf(swin, tmp_path / "swin")
    report = adapt(name, image_folders(tmp_path, "a", 2), tmp_path / "out", tmp_path / "swin", epochs=1)
    assert type(from_folder(tmp_path / "out").get_submodule(LAYERS[name][1])).__name__ == LAYERS[name][0]
    assert report.cosine > 0.5


def test_a_module_that_fails_gives_one_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "broken_net.py").write_text("def (")
    assert call("predict", "a.jpg", "--import", "json", "--import", "broken_net") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "cannot import broken_net: SyntaxError" in line


@pytest.mark.slow
def test_every_command_takes_the_module_from_the_current_folder_and_only_by_the_flag(scripts, tmp_path):
    source = Path(own_layers.__file__).read_text().replace("from helpers import NARROW", f"NARROW = {NARROW}")
    (tmp_path / "my_net.py").write_text(source)
    photo = image_folders(tmp_path / "photos", "ab") / "train" / "a" / "0.jpg"

    def command(*argv):
        argv = [Path(sys.executable).with_name("timm-refined"), *map(str, argv)]
        return subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)

    train = [scripts / "train.py", "--model", "striped", "--data-dir", "photos", "--num-classes", 2, "--epochs", 1]
    train += ["--device", "cpu", "-j", 0, "-b", 4, "--experiment", "run"]
    last = "output/train/run/last.pth.tar"
    succeeded(command("run", "--import", "my_net", *train, "--device-modules", "my_net"))
    succeeded(command("publish", last, "--out", "model", "--import", "./my_net.py"))
    shutil.copytree(tmp_path / "model", tmp_path / "start")
    checkpoint(tmp_path / "again.pth.tar", randomise(from_folder(tmp_path / "start")), "local-dir:start")
    for argv in (
        ["run", *train],
        ["publish", "again.pth.tar", "--base", "start", "--out", "other"],
        ["predict", photo, "--model", last],
    ):
        result = command(*argv)
        assert result.returncode == 1
        assert "Unknown model (striped)" in result.stderr
        assert "--import" in result.stderr
        assert "Traceback" not in result.stderr
    succeeded(command("explain", photo, "--model", "model", "--out", "a.png", "--import", "my_net"))
    succeeded(command("export", "model", "--out", "a.onnx", "--import", "my_net"))
    first, second = (
        json.loads(succeeded(command("predict", photo, "--json", "--model", *flags)).stdout)["predictions"][0]
        for flags in (["model", "--import", "my_net"], ["a.onnx"])
    )
    assert first == second | {"probability": pytest.approx(second["probability"], abs=1e-4)}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("save", [publish, save_for_hf])
def test_a_new_definition_wins_but_changes_no_saved_folder(save, x, tmp_path):
    register_variant("edited", "refined_tiny", cluster_size=8, **SMALL)
    save(model := narrow("edited"), tmp_path)
    register_variant("edited", "refined_tiny.swin_in22k_ft_in1k", cluster_size=64, **SMALL)
    assert timm.create_model("edited").layers[0].blocks[1].attn.cluster.cluster_size == 64
    assert timm.list_pretrained("edited*") == ["edited.swin_in1k", "edited.swin_in22k_ft_in1k"]
    assert_close(from_folder(tmp_path)(x), model(x), 0)


def test_a_default_that_is_added_later_changes_no_published_folder(x, tmp_path):
    register_variant("added", "refined_tiny", **SMALL)
    publish(model := narrow("added"), tmp_path)
    register_variant("added", "refined_tiny", cluster_size=64, always_partition=True, **SMALL)
    assert_close(from_folder(tmp_path)(x), model(x), 0)


def test_a_module_may_be_given_by_its_path(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name in ("net_by_path.py", "json.py"):
        (tmp_path / name).write_text("import timm_refined\ntimm_refined.register_variant('by_path', 'refined_tiny')")
    assert call("recipe", "--import", tmp_path / "json.py") == 1
    assert "another module is named json" in capsys.readouterr().err
    assert call("recipe", "finetune", "--model", "by_path", "--import", tmp_path / "net_by_path.py") == 0
    assert "device_modules: [timm_refined, net_by_path]" in capsys.readouterr().out
