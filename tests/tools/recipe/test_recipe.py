import shutil

import numpy as np
import pytest
import timm
import torch
import yaml

from helpers import (
    NARROW,
    SWIN,
    as_flags,
    call,
    image_folders,
    narrow,
    predictions,
    printed_results,
    save_checkpoint,
    train_py,
    written,
)
from timm_refined import evaluate, publish, register_variant
from timm_refined.recipes import recipes
from timm_refined.tools.recipe.schedule import schedule

NAMES = ["01", "1", "2", "10", "Cat", "cat", "no", "null", "x: [y]", "고양이"]
pytestmark = pytest.mark.usefixtures("here")


def test_without_a_model_or_photos_it_is_the_plain_recipe(capsys):
    assert call("recipe", "finetune") == 0
    assert capsys.readouterr().out == recipes()["finetune"]


def test_class_names_stay_text_in_timms_order(tmp_path):
    data = image_folders(tmp_path / "photos", NAMES[::-1], 1)
    (data / "validation").rename(data / "val")
    run = written("--data-dir", "photos")
    assert run["class_map"] == {name: index for index, name in enumerate(NAMES)}
    assert (run["num_classes"], run["data_dir"], run["val_split"]) == (10, str(data), "val")


@pytest.mark.parametrize("name", recipes())
def test_every_recipe_keeps_its_own_settings(name):
    plain, run = yaml.safe_load(recipes()[name]), written("--model", "winter_vit_tiny", name=name)
    arguments = plain.pop("model_kwargs", {}) | ({"img_size": [64, 64]} if name == "tiny-imagenet" else {})
    assert (plain | {"model": "winter_vit_tiny"}).items() <= run.items()
    assert run["model_kwargs"] == arguments


@pytest.mark.parametrize("name", ["finetune", "scratch", "tiny-imagenet"])
def test_a_variants_defaults_win_over_the_recipes_and_the_users_over_both(name):
    register_variant("written_out", "refined_tiny", cluster_size=9, img_size=48, drop_path_rate=0.3, **NARROW)
    run = written("--model", "written_out", "--model-kwargs", "cluster_size=4", name=name)
    assert (run["model"], run["img_size"], run["drop_path"]) == ("written_out", 48, 0.3)
    assert {"cluster_size": 4, "embed_dim": 16, "depths": [2, 2, 2, 2]}.items() <= run["model_kwargs"].items()


def test_an_ablation_on_100_classes_does_not_become_one_on_others(tmp_path, capsys):
    assert call("recipe", "imagenet100_all", "--data-dir", image_folders(tmp_path / "photos", "ab", 1)) == 1
    assert "is for 100 classes" in capsys.readouterr().err


def test_swin_takes_our_place():
    assert written("--model", f"{SWIN}.ms_in22k")["model"] == f"{SWIN}.ms_in22k"


@pytest.mark.parametrize(
    ("name", "photos", "epochs", "expected"),
    [
        ("scratch", 15, None, (15, 1000, 100)),
        ("scratch", 240, None, (30, 125, 12)),
        ("scratch", 50_000, None, (128, 10, 1)),
        ("scratch", 1_280_000, None, (128, 2, 1)),
        ("scratch", 240, 1, (30, 1, 0)),
        ("scratch", 240, 40, (30, 40, 4)),
        ("finetune", 48, None, (16, 20, 5)),
        ("finetune", 200_000, None, (16, 1, 0)),
    ],
)
def test_the_batch_and_the_length_fit_the_photos(name, photos, epochs, expected):
    settings = schedule(name, yaml.safe_load(recipes()[name]), photos, epochs)
    assert (settings["batch_size"], settings["epochs"], settings["warmup_epochs"]) == expected


@pytest.mark.parametrize(
    ("model", "own", "takes_a_size"), [("winter_vit_conv_nano", 64, True), (SWIN, 224, True), ("resnet18", 224, False)]
)
def test_the_size_is_the_models_own_and_a_flag_changes_the_windows_and_the_crops(model, own, takes_a_size):
    assert written("--model", model, name="scratch")["img_size"] == own
    run = written("--model", model, "--size", 32, 128, name="scratch")
    assert (run["input_size"], run["ratio"], "img_size" in run) == ([3, 32, 128], [4, 4], False)
    assert run["model_kwargs"].get("img_size") == ([32, 128] if takes_a_size else None)


def test_it_prints_its_choices_and_the_command_for_this_machine(tmp_path, capsys, monkeypatch):
    image_folders(tmp_path / "photos", "ab")
    assert written("--data-dir", "photos", "--epochs", 30, "--no-flips", name="scratch")["hflip"] == 0
    device = "--amp" if torch.cuda.is_available() else "--device mps" if torch.mps.is_available() else "--device cpu"
    assert capsys.readouterr().err.splitlines() == [
        "model: winter_vit_conv_nano, from scratch, at 64x64 px",
        "photos: 8 to train on and 8 to score, in 2 classes",
        "length: 30 epochs with 3 of warm-up, batch 8",
        "crops: 60% of a photo or more",
        "flips: off",
        f"train: python timm-scripts/train.py -c run.yaml {device}",
        "then: timm-refined evaluate photos/validation --model output/run/model_best.pth.tar",
    ]
    assert f"# Command: python timm-scripts/train.py -c run.yaml {device}\n" in (tmp_path / "run.yaml").read_text()
    monkeypatch.setattr("timm_refined.tools.recipe.text.choose_device", lambda _: torch.device("cuda"))
    assert call("recipe", "scratch", "--data-dir", "photos", "--out", "a\nlr: 9 é.yaml") == 0
    assert "--amp\n" in capsys.readouterr().err
    assert "lr" not in yaml.safe_load((tmp_path / "a\nlr: 9 é.yaml").read_text("ascii"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--model", "winter_vit_conv_nano"], "no pretrained weights"),
        (["--model-kwargs", "in_chans=4"], "1 or 3 channels"),
        (["--model-kwargs", "num_classes=4"], "the photos decide"),
        (["--model-kwargs", "img_size=64", "--size", 32, 32], "give only one"),
        (["--size", 10**6, 64], "limit"),
        (["--model", "start", "--model-kwargs", "cbam=False"], "do not fit"),
    ],
)
def test_a_run_that_would_fail_is_refused_in_one_line(flags, cause, tmp_path, capsys):
    publish(narrow("refined_tiny", depths=(2,), img_size=32), "start", labels=list("abcdefghij"))
    assert call("recipe", "finetune", *flags, "--out", "run.yaml") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert (cause in line, (tmp_path / "run.yaml").exists()) == (True, False)


def test_neither_edits_nor_an_earlier_runs_checkpoints_are_written_over(tmp_path, capsys):
    written("--epochs", 2)
    assert written("--epochs", 3)["epochs"] == 3
    (tmp_path / "run.yaml").write_text(edited := (tmp_path / "run.yaml").read_text().replace("epochs: 3", "epochs: 5"))
    assert call("recipe", "finetune", "--epochs", 3, "--out", "run.yaml") == 1
    assert (tmp_path / "run.yaml").read_text() == edited
    save_checkpoint(tmp_path / "output" / "first", narrow("refined_tiny", depths=(1,)))
    assert call("recipe", "finetune", "--epochs", 3, "--out", "first.yaml") == 1
    assert "output/first holds the checkpoints" in capsys.readouterr().err


def test_a_folder_that_squashes_its_photos_goes_on_doing_so():
    timm.models.save_for_hf(narrow("refined_tiny", depths=(2,)), "start", data_config={"crop_mode": "squash"})
    assert written("--model", "start")["crop_mode"] == "squash"


@pytest.mark.slow
def test_a_checkpoint_is_right_with_the_photos_and_the_starting_model_gone(scripts, tmp_path, capsys):
    start = narrow("refined_tiny", cluster_size=9, img_size=(32, 48), window_size=4, global_pool="max")
    publish(start, "start", mean=[0.2], std=[0.4], crop_pct=0.7, interpolation="bilinear")
    data = image_folders(tmp_path / "photos", NAMES, 1)
    written("--model", "start", "--data-dir", "photos", "--epochs", 2)
    printed = train_py(scripts, "-c", "run.yaml").stdout
    shutil.rmtree("start")
    shutil.move(data / "validation", "elsewhere")
    shutil.rmtree(data)
    last = shutil.move("output/run/last.pth.tar", "alone.pth.tar")
    capsys.readouterr()
    losses = [-np.log(predictions(capsys, path, last)[0][path.parent.name]) for path in tmp_path.glob("elsewhere/*/*")]
    epochs = {each["epoch"]: each["validation"]["loss"] for each in printed_results(printed)[0]}
    assert np.mean(losses) == pytest.approx(epochs[1], abs=1e-4)
    assert torch.allclose(timm.models.load_state_dict(last)["norm.weight"], start.norm.weight, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [["--model-kwargs", "in_chans=1"], ["--model", "resnet18", *as_flags({"channels": (16, 16, 16, 16)})]],
    ids=["grey", "resnet"],
)
def test_two_rounds_on_15_photos(flags, scripts, tmp_path):
    data = image_folders(tmp_path / "all", "abc", 5) / "train"
    first = written("--data-dir", data, "--size", 32, 48, "--epochs", 3, *flags, name="scratch")
    train_py(scripts, "-c", "run.yaml", "--seed", 1)
    best = tmp_path / "output" / "run" / "model_best.pth.tar"
    saved = torch.load(best, weights_only=False)
    assert 100 * evaluate("run-photos/validation", best).accuracy == pytest.approx(saved["metric"], abs=1e-3)

    second = written("--data-dir", data, "--model", best, "--epochs", 1, out="second.yaml")
    for key in ("model", "model_kwargs", "in_chans", "input_size", "mean", "std", "crop_pct", "class_map"):
        assert second[key] == first[key], key
    train_py(scripts, "-c", "second.yaml", "--seed", 2)
    old, new = saved["state_dict"], timm.models.load_state_dict("output/second/last.pth.tar")
    stem, *_, head, _ = old
    assert torch.cosine_similarity(old[stem].flatten(), new[stem].flatten(), 0) > 0.99
    assert torch.cosine_similarity(old[head].flatten(), new[head].flatten(), 0).abs() < 0.5
