import json
import shutil

import numpy as np
import pytest
import timm
import torch
import yaml
from PIL import Image

from helpers import NARROW, SWIN, call, command, contents, image_folders, narrow, photo, predictions, succeeded
from timm_refined import publish, register_variant
from timm_refined.recipes import recipes

NAMES = ["01", "1", "2", "10", "Cat", "cat", "no", "null", "x: [y]", "고양이"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(*flags, name="finetune"):
    assert call("recipe", name, "--out", "run.yaml", *flags) == 0
    with open("run.yaml", encoding="ascii") as file:
        return yaml.safe_load(file)


def save_sideways(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo().transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


def test_without_a_model_or_photos_it_is_the_plain_recipe(capsys):
    assert call("recipe", "finetune") == 0
    assert capsys.readouterr().out == recipes()["finetune"]


def test_class_names_stay_text_in_timms_order(tmp_path):
    data = image_folders(tmp_path / "photos", NAMES[::-1], 1)
    (data / "validation").rename(data / "val")
    run = written("--data-dir", "photos")
    assert run["class_map"] == {name: index for index, name in enumerate(NAMES)}
    assert (run["num_classes"], run["data_dir"], run["val_split"], run["lr"]) == (10, str(data), "val", 2e-4)


@pytest.mark.parametrize("name", recipes())
def test_every_recipe_keeps_its_own_settings(name):
    plain, run = yaml.safe_load(recipes()[name]), written("--model", "winter_vit_tiny", name=name)
    arguments = plain.pop("model_kwargs", {}) | ({"img_size": [64, 64]} if name == "tiny-imagenet" else {})
    assert (plain | {"model": "winter_vit_tiny"}).items() <= run.items()
    assert run["model_kwargs"] == arguments


def test_a_variant_is_written_out_with_its_defaults():
    register_variant("written_out", "refined_tiny", cluster_size=9, img_size=64, **NARROW)
    run = written("--model", "written_out")
    assert (run["model"], run["img_size"], run["model_kwargs"]["cluster_size"]) == ("written_out", 64, 9)


def test_an_ablation_on_100_classes_does_not_become_one_on_others(tmp_path, capsys):
    assert call("recipe", "imagenet100_all", "--data-dir", image_folders(tmp_path / "photos", "ab", 1)) == 1
    assert "is for 100 classes" in capsys.readouterr().err


def test_swin_takes_our_place():
    assert written("--model", f"{SWIN}.ms_in22k")["model"] == f"{SWIN}.ms_in22k"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: shutil.rmtree(data / "validation"), "no validation folder"),
        (lambda data: save_sideways(data / "train/a/phone.jpg"), "phone.jpg lies sideways"),
        (lambda data: photo().save(data / "train/a/web.webp"), "web.webp is of a format that train.py skips"),
        (lambda data: (data / "train/a/page.jpg").write_text("<html>"), "page.jpg: not an image"),
        (lambda data: (data / "validation/b").rename(data / "validation/B"), "class B has validation photos, but no"),
        (lambda data: shutil.copytree(data / "train/b", data / "train/a/2020"), "must lie directly in"),
        (lambda data: shutil.rmtree(data / "train"), "none named train"),
    ],
)
def test_what_would_mislead_train_py_is_named(spoil, cause, tmp_path, capsys):
    spoil(image_folders(tmp_path / "photos", "ab", 1))
    assert call("recipe", "finetune", "--data-dir", "photos", "--out", "run.yaml") == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "run.yaml").exists()


def test_prepare_holds_out_a_seeded_fifth_of_an_upright_copy_and_changes_no_photo(tmp_path):
    data = image_folders(tmp_path / "photos", "ab", 8) / "train"
    save_sideways(data / "a" / "phone.jpg")
    photo().save(data / "a" / "web.webp", lossless=True)
    before = contents(data)
    run = written("--data-dir", data, "--prepare", "copy")
    assert call("recipe", "finetune", "--data-dir", data, "--prepare", "again") == 0
    assert (contents(data), contents(tmp_path / "copy")) == (before, contents(tmp_path / "again"))
    splits = [timm.data.create_dataset("", run["data_dir"], run[key]) for key in ("train_split", "val_split")]
    assert [len(split) for split in splits] == [8 + 6, 2 + 2]
    for name in ("phone.jpg", "web.webp.png"):
        (path,) = tmp_path.glob(f"copy/*/a/{name}")
        assert np.abs(np.asarray(Image.open(path), float) - np.asarray(photo())).mean() < 3
    for folder in ("copy", data / "copy"):
        assert call("recipe", "finetune", "--data-dir", data, "--prepare", folder) == 1


@pytest.mark.slow
def test_a_checkpoint_is_right_with_the_photos_and_the_starting_model_gone(scripts, tmp_path, capsys):
    start = narrow("refined_tiny", cluster_size=9, img_size=(32, 48), window_size=4, global_pool="max")
    publish(start, "start", mean=[0.2], std=[0.4], crop_pct=0.7, interpolation="bilinear")
    data = image_folders(tmp_path / "photos", NAMES, 1)
    written("--model", "start", "--data-dir", "photos")
    flags = ["-c", "run.yaml", "--device", "cpu", "-j", 0, "-b", 5, "--epochs", 2, "--experiment", "run"]
    result = succeeded(command("run", scripts / "train.py", *flags))
    shutil.rmtree("start")
    shutil.move(data / "validation", "elsewhere")
    shutil.rmtree(data)
    last = shutil.move("output/train/run/last.pth.tar", "alone.pth.tar")
    capsys.readouterr()
    losses = [-np.log(predictions(capsys, path, last)[0][path.parent.name]) for path in tmp_path.glob("elsewhere/*/*")]
    epochs = {each["epoch"]: each["validation"]["loss"] for each in json.loads(result.stdout.split("--result")[1])}
    assert np.mean(losses) == pytest.approx(epochs[1], abs=1e-4)
    assert torch.allclose(timm.models.load_state_dict(last)["norm.weight"], start.norm.weight, atol=0.01)
