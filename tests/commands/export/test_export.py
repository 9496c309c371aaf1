import json
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnx_ir
import onnxruntime
import pytest
import torch
from onnxruntime.quantization import quantize_static
from timm.models import save_for_hf
from torch.nn.utils import prune

from helpers import SWIN, TINY, assert_close, call, from_folder, full_disk, kl, narrow, photo, save_checkpoint
from timm_refined import export
from timm_refined.commands.export.simplify import drop_copy, select_instead_of_sorting, simplify
from timm_refined.tools.onnx_file import ExportedModel
from timm_refined.tools.outputs import class_names

pytestmark = pytest.mark.slow
LABELS = [f'kind "{index}"\n종류' for index in range(10)]
SMALL = {"depths": (2,), "num_heads": (2,), "embed_dim": 32, "img_size": 32, "window_size": 4}


def saved(model, folder):
    config = {"mean": [0.2], "crop_pct": 0.8, "img_size": 32}
    save_for_hf(model, folder, {"label_names": LABELS}, safe_serialization=True, data_config=config)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The model that is quickest to export."""
    torch.manual_seed(0)
    return saved(narrow("winter_vit_tiny", **SMALL | {"depths": (1,)}), tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def exported(folder, tmp_path_factory):
    export(folder, path := tmp_path_factory.mktemp("export") / "model.onnx")
    return path


@pytest.fixture
def predict(tmp_path, capsys):
    def predict(model, *flags):
        photo().save(tmp_path / "a.png")
        return call("predict", tmp_path / "a.png", "--json", "--model", model, *flags), *capsys.readouterr()

    return predict


def test_it_is_one_file_whose_metadata_are_json_and_which_names_no_path(exported):
    assert list(exported.parent.iterdir()) == [exported]
    assert {entry.key: json.loads(entry.value) for entry in onnx.load(exported).metadata_props} == {
        "timm_refined_format": 3,
        "labels": LABELS,
        "input_size": [3, 32, 32],
        "mean": [0.2, 0.2, 0.2],
        "std": [0.229, 0.224, 0.225],
        "crop_pct": 0.8,
        "crop_mode": "center",
        "interpolation": "bicubic",
        "image_mode": "RGB",
        "transparency": "white",
        "activation": "softmax",
        "threshold": None,
    }
    assert b"site-packages" not in exported.read_bytes()


def test_predict_gives_what_it_gives_for_the_model(folder, exported, predict):
    expected, actual = (json.loads(predict(model)[1])["predictions"] for model in (folder, exported))
    assert actual == [entry | {"probability": pytest.approx(entry["probability"], abs=1e-5)} for entry in expected]


@pytest.mark.parametrize("name", TINY)
def test_the_command_at_another_size_in_int8(name, tmp_path, capsys):
    folder, out = saved(narrow(name, **SMALL), tmp_path / "model"), tmp_path / "new" / "model.onnx"
    assert call("export", folder, "--out", out, "--size", 36, 28, "--int8") == 0
    printed = capsys.readouterr()
    assert "KL divergence" in printed.out
    assert [line.split(": ")[1] for line in printed.err.splitlines()] == ["export"] * 4
    for batch in (1, 7):
        x = torch.randn(batch, 3, 36, 28)
        assert 0 < kl(from_folder(folder)(x), ExportedModel(out)(x)) < 0.005
    graph = onnx.load(out).graph
    tensors = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    weights = [tensors[node.input[1]] for node in graph.node if node.op_type == "MatMulInteger"]  # only weights
    assert sum(weight.size for weight in weights) > 0.8 * sum(p.numel() for p in from_folder(folder).parameters())
    # Without VNNI, two products of a weight and an unsigned byte must fit into 16 bits.
    assert 2 * 255 * max(np.abs(weight.astype(int)).max() for weight in weights) < 2**15


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [
        (SWIN, (32, 32), {"Pad"}),
        ("refined_tiny", (32, 32), {"Add", "Mul", "sort"}),
        ("refined_tiny", (28, 20), {"Add", "Mul", "sort"}),
        (TINY[1], (28, 20), {"Mul"}),
    ],
)
def test_each_rewrite_applies_and_keeps_the_result(name, size, expected):
    model, x = narrow(name, **SMALL), torch.randn(3, 3, *size)
    for module in model.modules():
        module.fused_attn = False
    graph = torch.onnx.export(model, (x[:2],), dynamic_shapes=({0: "batch"},), dynamo=True, verbose=False).model

    def run():
        session = onnxruntime.InferenceSession(onnx_ir.to_proto(graph).SerializeToString())
        return session.run(None, {"x": x.numpy()})[0]

    def applicable():
        rules = {kind: drop_copy(kind, neutral) for kind, neutral in (("Pad", 0), ("Add", 0), ("Mul", 1))}
        rules["sort"] = select_instead_of_sorting()
        return {kind for kind, rule in rules.items() if rule.apply_to_model(graph.clone())}

    before = run()
    assert applicable() == expected
    simplify(graph)
    assert applicable() == set()
    producers = [value.producer() for node in graph.graph if node.op_type in ("Add", "Mul") for value in node.inputs]
    assert not any(node and node.op_type == "Expand" for node in producers)  # no tensor of zeros is made and added
    assert_close(run(), before, 1e-6)
    assert_close(torch.from_numpy(before), model(x), 1e-4)


class Inexportable(torch.nn.Module):
    """Its export is off by this factor. 2% would pass with clusters or int8."""

    def __init__(self, factor=1.02):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return self.factor * x if torch.onnx.is_in_onnx_export() else x


@pytest.mark.parametrize(("name", "int8"), [("refined_tiny", False), ("winter_vit_tiny", True)])
def test_with_clusters_or_int8_the_bound_is_30_percent(name, int8, tmp_path):
    model = narrow(name, **SMALL | {"img_size": 16})
    model.head.flatten = Inexportable(1.25)
    assert export(model, tmp_path / "a.onnx", int8=int8).error == pytest.approx(0.25, abs=0.03)
    model.head.flatten = Inexportable(1.35)
    with pytest.raises(ValueError, match="does not follow the model"):
        export(model, tmp_path / "b.onnx", int8=int8)
    assert not (tmp_path / "b.onnx").exists()


def test_a_failed_run_leaves_the_earlier_file_and_the_model_as_they_were(folder, tmp_path):
    (out := tmp_path / "model.onnx").write_bytes(b"earlier")
    with full_disk(), pytest.raises(OSError, match="cannot write"):
        export(folder, out)
    other = from_folder(folder).train().double()
    other.head.flatten = Inexportable()
    with pytest.raises(ValueError, match="does not follow the model"):
        export(other, out)
    assert (other.training, other.norm.weight.dtype) == (True, torch.float64)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"model.onnx": b"earlier"}


def test_a_size_from_a_checkpoint_has_the_same_limit(tmp_path):
    path = save_checkpoint(tmp_path, narrow("winter_vit_tiny"), img_size=4096)
    with pytest.raises(ValueError, match="at most 2048"):
        export(path, tmp_path / "a.onnx")


def test_a_model_of_13_bands_is_exported_at_its_own_size_with_no_made_up_mean(tmp_path):
    model = narrow("winter_vit_tiny", **SMALL | {"depths": (1,), "img_size": (32, 96), "in_chans": 13})
    export(model, tmp_path / "a.onnx")
    file, x = ExportedModel(tmp_path / "a.onnx"), torch.randn(2, 13, 32, 96)
    assert_close(file(x), model(x), 1e-4)
    assert file.pretrained_cfg["mean"] is None


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--out", "model.pth"], "must end in .onnx"),
        (["--out", "a.onnx", "--size", 224, 9000], "at most 2048"),
        (["--out", "file/a.onnx"], "no folder"),
    ],
)
def test_bad_arguments_are_refused_before_the_model_is_loaded(flags, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    assert call("export", "no_such_model", *flags) == 1
    assert cause in capsys.readouterr().err


def test_a_size_that_the_model_does_not_take_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"\(64, 32\), but the model requires"):
        export(narrow(SWIN, **SMALL), tmp_path / "a.onnx", size=(64, 32))


def test_an_export_is_neither_exported_nor_explained(exported, tmp_path, capsys):
    photo().save(tmp_path / "a.png")
    assert call("export", exported, "--out", tmp_path / "b.onnx") == 1
    assert call("explain", tmp_path / "a.png", "--model", exported, "--out", tmp_path / "b.png") == 1
    assert capsys.readouterr().err.count("name the model that") == 2


def test_without_the_extra_it_gives_the_install_command(folder, exported, predict, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install" in predict(exported)[2]
    assert call("export", folder, "--out", tmp_path / "a.onnx") == 1
    assert 'pip install ".[onnx]"' in capsys.readouterr().err


@pytest.mark.parametrize("kept", [0.0, 0.001, 0.5])
def test_a_file_cut_short_gives_one_line(exported, predict, tmp_path, kept):
    data = exported.read_bytes()
    (tmp_path / "cut.onnx").write_bytes(data[: int(kept * len(data))])
    code, _, err = predict(tmp_path / "cut.onnx")
    assert (code, len(err.splitlines())) == (1, 1)
    assert "cut.onnx is damaged" in err


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (None, "write it with `timm-refined export`"),
        ({"timm_refined_format": "4"}, "needs a later"),
        ({"mean": "0.5, 0.5"}, "damaged metadata"),
        ({"labels": '["a"]'}, "do not fit"),
        ({"input_size": "[3, 90000, 90000]"}, "do not fit"),
    ],
    ids=str,
)
def test_missing_or_wrong_metadata_are_named(exported, predict, tmp_path, changes, cause):
    model = onnx.load(exported)
    onnx.helper.set_model_props(model, {p.key: p.value for p in model.metadata_props} | changes if changes else {})
    onnx.save(model, tmp_path / "other.onnx")
    code, _, err = predict(tmp_path / "other.onnx")
    assert code == 1
    assert cause in err


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="this one has CUDA")
def test_a_gpu_that_onnxruntime_lacks(exported, predict):
    assert "Try --device cpu" in predict(exported, "--device", "cuda")[2]


def test_cuda_that_fails_to_load_is_not_replaced_by_the_cpu(exported, predict, monkeypatch):
    session = onnxruntime.InferenceSession(exported, providers=["CPUExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *_: session)
    code, out, err = predict(exported, "--device", "cuda")
    assert (code, out, "could not load CUDA" in err) == (1, "", True)


def test_a_model_without_a_head_gives_features(folder, predict, tmp_path):
    model, x = from_folder(folder, num_classes=0), torch.randn(4, 3, 32, 32)
    assert export(model, tmp_path / "a.onnx").kl is None
    file = ExportedModel(tmp_path / "a.onnx")
    assert [output.name for output in file.session.get_outputs()] == ["features"]
    assert_close(file(x), model(x), 1e-4)
    assert "no classifier head" in predict(tmp_path / "a.onnx")[2]


def test_a_new_narrow_head_gets_no_old_names_and_stays_in_float(folder, tmp_path):
    model = from_folder(folder)
    model.reset_classifier(2)
    export(model, tmp_path / "a.onnx", int8=True)
    assert class_names(ExportedModel(tmp_path / "a.onnx").pretrained_cfg) == ["0", "1"]
    types = {tuple(sorted(each.dims)): each.data_type for each in onnx.load(tmp_path / "a.onnx").graph.initializer}
    assert (types[2, 32], types[32, 128]) == (onnx.TensorProto.FLOAT, onnx.TensorProto.INT8)


@pytest.mark.parametrize("name", TINY)
def test_a_padded_model_survives_static_quantisation(name, tmp_path):
    model, x = narrow(name, **SMALL), torch.randn(8, 3, 36, 36)
    export(model, tmp_path / "a.onnx", size=(36, 36))
    feeds = iter([{"images": x.numpy()}])
    quantize_static(tmp_path / "a.onnx", tmp_path / "b.onnx", SimpleNamespace(get_next=lambda: next(feeds, None)))
    tensors = onnx.load(tmp_path / "b.onnx").graph.initializer
    assert all(np.isfinite(onnx.numpy_helper.to_array(tensor)).all() for tensor in tensors)
    assert (ExportedModel(tmp_path / "b.onnx")(x) - model(x)).norm() < 0.15 * model(x).norm()


def test_models_that_cannot_be_one_file_are_refused_in_our_words(folder, predict, tmp_path, monkeypatch):
    pruned, random, broken = (from_folder(folder) for _ in range(3))
    prune.l1_unstructured(pruned.head.fc, "weight", 0.5)
    random.pretrained_cfg["interpolation"] = "random"
    broken.norm.bias.data.fill_(torch.nan)
    causes = {
        "pruning masks": pruned,
        "interpolation is 'random'": random,
        "within nan": broken,
        "for each position": from_folder(folder, global_pool=""),
        "num_classes=0": from_folder(folder, features_only=True),
    }
    for cause, model in causes.items():
        with pytest.raises(ValueError, match=cause):
            export(model, tmp_path / "a.onnx")
    assert "for each position" in predict(saved(causes["for each position"], tmp_path / "unpooled"))[2]
    monkeypatch.setattr("timm_refined.commands.export.export.MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="holds 2 GiB"):
        export(folder, tmp_path / "a.onnx")
