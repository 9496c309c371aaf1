"""What train.py knew about inputs and outputs reaches `predict` from a checkpoint, a folder and an exported file."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from timm.models import save_for_hf

from helpers import (
    NARROW,
    as_flags,
    awkward_photos,
    call,
    code_blocks,
    image_folders,
    narrow,
    photo,
    predictions,
    printed_results,
    save_checkpoint,
    train_py,
)
from timm_refined import draw, explain, export, publish
from timm_refined.tools.config import image_mode
from timm_refined.tools.load import Options, load_model
from timm_refined.tools.onnx_file import ExportedModel
from timm_refined.tools.outputs import kl_divergence

SMALL = {"embed_dim": 16, "depths": (1,), "num_heads": (2,), "window_size": 4, "img_size": 32}
GUIDE = Path(__file__).parents[3] / "docs" / "guide.md"


def run(folder, classes=3, **args):
    model = narrow("winter_vit_tiny", num_classes=classes, **SMALL)
    return model, save_checkpoint(folder, model, model_kwargs=SMALL, **{"task": "classification"} | args)


@pytest.mark.parametrize(
    ("classes", "args"),
    [
        (3, {"task": "multilabel", "multilabel_threshold": 0.3, "input_img_mode": "HSV"}),
        (1, {"bce_loss": True, "crop_pct": 1.3}),
        (3, {"input_img_mode": "YCbCr", "crop_mode": "squash"}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_every_route_gives_the_probabilities_of_the_run(classes, args, image, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cut_out = photo()
    cut_out.putalpha(photo(1).convert("1"))  # which train.py ignores
    cut_out.save(image)
    model, checkpoint = run(tmp_path / "run", classes, **args)
    crop = {"crop_pct": args.get("crop_pct", 0.9), "crop_mode": args.get("crop_mode")}
    transform = timm.data.create_transform(32, interpolation="bicubic", **crop)
    logits = model(transform(photo().convert(args.get("input_img_mode", "RGB")))[None])[0]
    values = logits.sigmoid() if classes == 1 or "task" in args else logits.softmax(0)
    expected = pytest.approx({str(index): value for index, value in enumerate(values.tolist())}, abs=1e-5)
    publish(checkpoint, "model")
    export(timm.create_model("local-dir:model", pretrained=True), "model.onnx")
    for route in (checkpoint, "model", "model.onnx"):
        assert predictions(capsys, image, route)[0] == expected
    file = ExportedModel(Path("model.onnx"))
    metadata = file.session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["threshold"]) == args.get("multilabel_threshold")

    without_torch = {}
    exec(code_blocks(GUIDE, "python")[-1][1].partition("\nprint(")[0], without_torch)
    for path in awkward_photos(tmp_path):
        assert without_torch["classify"](path) == pytest.approx(predictions(capsys, path, "model")[0], abs=1e-5)

    assert call("explain", image, "--model", "model", "--out", "a.svg") == 0
    assert f"{values.max():.1%}" in Path("a.svg").read_text()


def test_the_figure_shows_the_photo_in_its_own_colours(tmp_path):
    model = load_model(run(tmp_path, input_img_mode="YCbCr")[1])
    image = timm.data.create_transform(32, crop_pct=1.0)(photo(size=(32, 32)).convert("YCbCr"))
    shown = draw(model, image, explain(model, image[None])).subfigs[0].axes[0].images[0].get_array()
    assert np.abs(shown - np.asarray(photo(size=(32, 32))) / 255).max() < 0.02


@pytest.mark.slow
def test_a_real_run_on_cut_outs_in_hsv_predicts_as_it_was_validated(scripts, tmp_path, capsys):
    data = image_folders(tmp_path / "photos", "abc", 2)
    for path in data.glob("*/*/*"):
        cut_out = Image.open(path).convert("RGBA")
        cut_out.putalpha(photo(7).convert("1"))
        cut_out.save(path, "PNG")
    flags = ["--model", "winter_vit_tiny", "--num-classes", 3, "--data-dir", data, "--output", tmp_path / "output"]
    flags += ["--img-size", 32, "--input-img-mode", "HSV", "--epochs", 2, "--warmup-epochs", 0, "-b", 2]
    result = train_py(scripts, *flags, *as_flags(SMALL))
    (last,) = tmp_path.glob("output/*/last.pth.tar")
    losses = [
        -np.log(predictions(capsys, path, last)[0][str("abc".index(path.parent.name))])
        for path in data.glob("validation/*/*")
    ]
    epochs = {each["epoch"]: each["validation"]["loss"] for each in printed_results(result.stdout)[0]}
    assert np.mean(losses) == pytest.approx(epochs[1], abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "size"),
    [
        ({"img_size": 64}, 64),
        ({"img_size": 96, "input_size": [3, 48, 48]}, 48),
        ({"task": "classification"}, 96),
        ({"task": "classification", "img_size": 64}, 64),
    ],
)
def test_the_size_is_the_one_that_its_train_py_fed(args, size, tmp_path):
    model = narrow("refined_tiny", img_size=96)
    path = save_checkpoint(tmp_path, model, model_kwargs=NARROW | {"img_size": 96}, **args)
    assert load_model(path).pretrained_cfg["input_size"] == (3, size, size)


def test_a_size_that_the_checkpoint_does_not_settle_is_asked_for(tmp_path):
    path = save_checkpoint(tmp_path, narrow("refined_tiny", img_size=96), model_kwargs=NARROW | {"img_size": 96})
    with pytest.raises(ValueError, match="--size 96 96, or --size 224 224"):
        load_model(path)
    assert load_model(path, Options(size=(224, 224))).pretrained_cfg["input_size"] == (3, 224, 224)


def test_other_arguments_that_change_the_result_are_followed(tmp_path):
    _, path = run(tmp_path / "a", pretrained_cfg_overlay={"std": (0.1,) * 3})
    assert load_model(path).pretrained_cfg["std"][0] == 0.1
    _, path = run(tmp_path / "b", dataset="torch/cifar10", input_img_mode="HSV")
    assert image_mode(load_model(path).pretrained_cfg) == "RGB"
    path = save_checkpoint(tmp_path / "c", timm.create_model("test_efficientnet"), model_kwargs={}, bn_eps=0.1)
    assert load_model(path).bn1.eps == 0.1


@pytest.mark.parametrize("recorded", ["local-dir:start", "hf-hub:user/start", "hf-hub:user/start@main"])
def test_a_run_from_a_model_that_may_have_changed_needs_its_base(recorded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = narrow("refined_tiny", cluster_size=9)
    data_config = {"mean": [0.1], "crop_mode": "squash"}
    save_for_hf(model, "start", {"label_names": list("abcdefghij")}, data_config=data_config)
    path = save_checkpoint(tmp_path / "run", model, model=recorded, model_kwargs={})
    with pytest.raises(ValueError, match=f"add --base {recorded};"):
        load_model(path)
    loaded, x = load_model(path, Options(base="start")), torch.randn(1, 3, 64, 64)
    assert torch.equal(loaded(x), model(x))
    cfg = loaded.pretrained_cfg
    assert (cfg["mean"][0], cfg["crop_mode"], cfg.get("label_names")) == (0.1, "center", None)


@pytest.mark.slow
def test_a_folder_that_transformers_fine_tuned_brings_its_task_and_names(image, tmp_path, capsys):
    import transformers

    publish(run(tmp_path / "run")[1], tmp_path / "ours", labels=["a", "b", "c"])
    tuned = transformers.AutoModelForImageClassification.from_pretrained(
        tmp_path / "ours",
        num_labels=2,
        problem_type="multi_label_classification",
        ignore_mismatched_sizes=True,
    )
    tuned.config.label_names = ["x", "y"]
    tuned.save_pretrained(tmp_path / "tuned")
    x = timm.data.create_transform(32, crop_pct=0.9, interpolation="bicubic")(photo())
    expected = dict(zip("xy", tuned.eval()(x[None]).logits[0].sigmoid().tolist(), strict=True))
    assert predictions(capsys, image, tmp_path / "tuned")[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("args", [{"task": "regression"}, {"naflex_loader": True}, {"input_img_mode": "LAB"}], ids=str)
def test_what_we_cannot_follow_is_refused_by_name(args, image, tmp_path, capsys):
    assert call("predict", image, "--model", run(tmp_path, **args)[1]) == 1
    assert re.search(f"error: .*--{next(iter(args)).replace('_', '-')}", capsys.readouterr().err)


def test_the_divergence_of_sigmoids_is_that_of_each_label():
    reference, logits = torch.randn(2, 4, 3)
    expected = torch.distributions.kl_divergence(
        *(torch.distributions.Bernoulli(logits=x) for x in (reference, logits))
    )
    assert kl_divergence(reference, logits, "sigmoid") == pytest.approx(expected.mean())
