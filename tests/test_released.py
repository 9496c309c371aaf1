"""What earlier releases saved opens whole and gives the outputs that it gave. Never remake these files."""

import pickle
import shutil
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file

from helpers import (
    TINY,
    as_flags,
    assert_close,
    command,
    from_folder,
    image_folders,
    kl,
    listed,
    succeeded,
    train_py,
    written,
)
from timm_refined import evaluate, explain, publish
from timm_refined.tools.load import load_model
from timm_refined.tools.onnx_file import ExportedModel
from timm_refined.tools.outputs import class_names, usage

RELEASED = Path(__file__).parent / "released" / "0.1.0"
SECOND = RELEASED.with_name("0.2.0")
# What the checkpoints and pickles were built with. train.py made them in one epoch of AdamW on three classes.
ARGS = {"embed_dim": 8, "depths": (2, 2), "num_heads": (2, 4), "window_size": 4, "mlp_ratio": 1, "img_size": 64}
IMAGES = load_file(RELEASED / "outputs.safetensors")["images"]


@torch.no_grad()
def assert_recorded(model, name, outputs=RELEASED / "trained_outputs.safetensors"):
    expected = load_file(outputs)[name]
    assert kl(expected, model(IMAGES.float())) < 1e-4
    assert_close(model.double()(IMAGES.double()), expected, 1e-10)


@pytest.mark.parametrize("name", TINY)
def test_a_folder(name):
    assert_recorded(from_folder(RELEASED / name), name, RELEASED / "outputs.safetensors")


def test_an_onnx_file_of_format_1():
    file, x = ExportedModel(RELEASED / "winter_vit_tiny.onnx"), torch.randn(2, 3, 224, 224)
    assert class_names(file.pretrained_cfg) == list("0123456789")
    said = {"crop_pct": 0.875, "activation": "softmax", "image_mode": "RGB", "transparency": "white", "threshold": None}
    assert said.items() <= usage(file.pretrained_cfg).items()
    assert_close(file(x), from_folder(RELEASED / "winter_vit_tiny")(x), 1e-4)


@pytest.mark.parametrize("name", TINY)
def test_a_checkpoint_loads_and_publishes(name, tmp_path):
    path = RELEASED / f"{name}.pth.tar"
    assert_recorded(timm.create_model(name, num_classes=3, checkpoint_path=path, **ARGS).eval(), name)
    publish(path, tmp_path)
    assert_recorded(from_folder(tmp_path), name)


@pytest.mark.parametrize("name", TINY)
def test_parameters_keep_the_order_by_which_an_optimiser_saved_its_state(name):
    saved = timm.models.load_state_dict(RELEASED / f"{name}.pth.tar")
    assert [key for key, _ in timm.create_model(name, **ARGS).named_parameters()] == list(saved)


@pytest.mark.slow
@pytest.mark.parametrize("name", TINY)
def test_train_py_resumes_a_checkpoint(name, scripts, tmp_path):
    flags = ["--device-modules", "timm_refined", "--model", name, "--resume", RELEASED / f"{name}.pth.tar"]
    flags += ["--data-dir", image_folders(tmp_path, "abc"), "--num-classes", 3, "--img-size", 64]
    flags += ["-b", 4, "--epochs", 2, "--opt", "adamw", "--output", tmp_path, *as_flags(ARGS)]
    result = train_py(scripts, *flags)
    assert "Restoring optimizer state" in result.stderr
    assert "Train: 1 " in result.stderr


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", [*TINY, "winter_vit_tiny_no_ehsa"])
def test_a_pickled_model_is_a_model_of_today(name):
    model = torch.load(RELEASED / f"{name}.pickle", weights_only=False)
    assert_recorded(pickle.loads(pickle.dumps(model)), name)
    assert_recorded(model, name)
    x = IMAGES.double()
    assert_close(torch.jit.script(model)(x), explain(model, x).output, 1e-10)
    built = timm.create_model(
        name.removesuffix("_no_ehsa"), num_classes=3, **ARGS, **{"ehsa": False} if "no" in name else {}
    )
    built.double().eval().load_state_dict(model.state_dict())
    assert {key: type(m) for key, m in model.named_modules()} == {key: type(m) for key, m in built.named_modules()}
    for each in (model, built):
        each.set_input_size(img_size=96)
    assert_close(model(x), built(x), 1e-10)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", TINY)
def test_a_model_pickled_before_the_local_convolution(name):
    model = torch.load(SECOND / f"{name}.pickle", weights_only=False)
    assert_recorded(model, name, SECOND / "outputs.safetensors")
    assert_recorded(torch.jit.script(model.float()), name, SECOND / "outputs.safetensors")


def test_a_multi_label_folder_and_its_onnx_file_of_format_2():
    model, file = load_model(SECOND / "multilabel"), ExportedModel(SECOND / "multilabel.onnx")
    said = {"activation": "sigmoid", "threshold": 0.3, "image_mode": "HSV", "transparency": "white"}
    for cfg in (model.pretrained_cfg, file.pretrained_cfg):
        assert said.items() <= usage(cfg).items()
        assert (class_names(cfg), tuple(cfg["input_size"])) == (list("abc"), (3, 64, 64))
    x = torch.randn(2, 3, 64, 64)
    assert_close(file(x), model(x), 1e-4)
    assert_recorded(model, "winter_vit_tiny", SECOND / "outputs.safetensors")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Photos, a run of one epoch on ten of them with its copy and its lock, and the folder that was published of it."""
    monkeypatch.chdir(shutil.copytree(RELEASED.with_name("0.5.0"), tmp_path / "project"))


@pytest.mark.parametrize("photos", ["photos", "run-photos/validation"])
@pytest.mark.parametrize("model", ["model", "output/run/last.pth.tar"])
def test_a_record_of_format_1_keeps_its_photos_out_of_a_score(model, photos, project):
    assert evaluate(photos, model).photos == 2
    with pytest.raises(ValueError, match="trained on all 10"):
        evaluate("run-photos/train", model)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--resume", "output/run/last.pth.tar"], ["--experiment", "again"]], ids=str)
def test_a_run_of_0_5_0_trains_and_resumes(flags, project, scripts):
    assert "Train: 1 " in succeeded(command("train", "run.yaml", "--epochs", 2, "--workers", 0, *flags)).stderr
    assert evaluate("photos", f"output/{'again' if 'again' in flags else 'run'}/model_best.pth.tar").photos == 2


def test_recipe_replaces_a_copy_of_0_5_0(project, without_download):
    shutil.rmtree("output")
    written("--data-dir", "photos", name="scratch")
    assert len(listed(("train", "validation"))) == 12
