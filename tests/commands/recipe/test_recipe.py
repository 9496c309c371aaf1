import json
import shlex
import shutil

import numpy as np
import pytest
import timm
import timm.optim
import timm.utils
import torch
import yaml
from PIL import Image

from helpers import (
    NARROW,
    SWIN,
    as_flags,
    call,
    command,
    contents,
    edge_photos,
    from_folder,
    image_folders,
    narrow,
    predictions,
    printed_results,
    save_checkpoint,
    succeeded,
    train_py,
    written,
)
from timm_refined import evaluate, publish, register_variant
from timm_refined.commands.recipe.choices import KINDS
from timm_refined.commands.recipe.schedule import schedule
from timm_refined.recipes import recipes

NAMES = ["01", "1", "2", "10", "Cat", "cat", "no", "null", "x: [y]", "고양이"]
pytestmark = pytest.mark.usefixtures("here", "without_download")


def test_without_a_model_or_photos_it_is_the_plain_recipe(capsys):
    assert call("recipe", "finetune") == 0
    assert capsys.readouterr().out == recipes()["finetune"]


@pytest.mark.slow
def test_class_names_stay_text_in_timms_order(tmp_path):
    data = image_folders(tmp_path / "photos", NAMES[::-1], 1)
    (data / "validation").rename(data / "val")
    run = written("--data-dir", "photos", "--size", 64, 80)
    assert run["class_map"] == {name: index for index, name in enumerate(NAMES)}
    assert run["num_classes"] == 10


@pytest.mark.slow
@pytest.mark.parametrize("name", recipes())
def test_every_recipe_keeps_its_own_settings(name):
    plain, run = yaml.safe_load(recipes()[name]), written("--model", "winter_vit_tiny", name=name)
    arguments = plain.pop("model_kwargs", {}) | ({"img_size": [64, 64]} if name == "tiny-imagenet" else {})
    assert (plain | {"model": "winter_vit_tiny"}).items() <= run.items()
    assert run["model_kwargs"] == arguments


@pytest.mark.slow
@pytest.mark.parametrize("name", ["finetune", "scratch", "tiny-imagenet"])
def test_a_variants_defaults_win_over_the_recipes_and_the_users_over_both(name):
    register_variant("written_out", "refined_tiny", cluster_size=9, img_size=48, drop_path_rate=0.3, **NARROW)
    run = written("--model", "written_out", "--model-kwargs", "cluster_size=4", name=name)
    assert (run["model"], run["img_size"], run["drop_path"]) == ("written_out", 48, 0.3)
    assert {"cluster_size": 4, "embed_dim": 16, "depths": [2, 2, 2, 2]}.items() <= run["model_kwargs"].items()


@pytest.mark.slow
def test_an_ablation_on_100_classes_does_not_become_one_on_others(tmp_path, capsys):
    assert call("recipe", "imagenet100_all", "--data-dir", image_folders(tmp_path / "photos", "ab", 1)) == 1
    assert "is for 100 classes" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_class_map_picks_the_100_classes_in_its_order(newline, tmp_path, capsys):
    names = [f"n{index}" for index in range(102)]
    flags = ["--data-dir", image_folders(tmp_path / "photos", names, 1), "--class-map", "classes.txt"]
    (tmp_path / "classes.txt").write_text("\n".join(names[:1:-1]), newline=newline)
    assert list(written(*flags, name="imagenet100_all")["class_map"]) == names[:1:-1]
    assert "100 to train on and 100 to score, in 100 classes" in capsys.readouterr().err
    shutil.rmtree("photos/validation/n7"), shutil.rmtree("photos/train/n7")
    assert call("recipe", "imagenet100_all", *flags) == call("recipe", "scratch", *flags) == 1
    assert "the class map names n7" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(("name", "is_told"), [("tiny-imagenet", True), ("scratch", False)])
def test_too_few_photos_for_a_benchmarks_batch_get_a_note(name, is_told, tmp_path, capsys):
    written("--data-dir", image_folders(tmp_path / "photos", "ab"), name=name)
    assert ("do not fill a batch" in capsys.readouterr().err) == is_told


def test_swin_takes_our_place():
    assert written("--model", f"{SWIN}.ms_in22k")["model"] == f"{SWIN}.ms_in22k"


@pytest.mark.parametrize(
    ("name", "photos", "epochs", "expected"),
    [
        ("scratch", 15, None, (15, 1000, 100, 1000)),
        ("scratch", 240, None, (30, 125, 12, 125)),
        ("scratch", 50_000, None, (128, 10, 1, 1)),
        ("scratch", 1_280_000, None, (128, 2, 1, 1)),
        ("scratch", 240, 1, (30, 1, 0, 1)),
        ("scratch", 240, 40, (30, 40, 4, 40)),
        ("finetune", 48, None, (16, 20, 5, 20)),
        ("finetune", 200_000, None, (16, 1, 0, 1)),
    ],
)
def test_the_batch_and_the_length_fit_the_photos(name, photos, epochs, expected):
    settings = schedule(KINDS[name], yaml.safe_load(recipes()[name]), photos, epochs)
    assert tuple(settings[key] for key in ("batch_size", "epochs", "warmup_epochs", "val_interval")) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "photos", "first_trained"),
    [
        ("winter_vit_tiny", 999, "layers.2.blocks.4."),
        ("winter_vit_tiny", 1000, "patch_embed."),
        ("winter_vit_conv_nano", 999, "layers.1."),
        ("resnet18", 999, "layer3.0."),
    ],
)
def test_few_photos_train_the_last_four_blocks_and_many_train_all(name, photos, first_trained):
    run = yaml.safe_load(recipes()["finetune"])
    run |= schedule(KINDS["finetune"], run, photos, None)
    model = timm.create_model(name)
    timm.optim.create_optimizer_v2(model, **{key: run[key] for key in ("layer_decay", "layer_decay_no_opt_scale")})
    trained = [key for key, parameter in model.named_parameters() if parameter.requires_grad]
    assert trained[0].startswith(first_trained)
    assert run["lr"] * (run["layer_decay"] or 1) < 1e-3  # of the last block, which the head's rate would wreck


@pytest.mark.slow
@pytest.mark.parametrize(("model", "scale"), [("resnet18", 0), ("deit_tiny_distilled_patch16_224", None)])
def test_a_head_starts_at_zero_if_train_py_can_scale_it(model, scale):
    assert written("--model", model).get("head_init_scale") == scale


def test_scratch_moves_a_photo_and_cuts_nothing_off():
    run = yaml.safe_load(recipes()["scratch"])
    settings = {key: run[key] for key in ("train_crop_mode", "scale", "ratio", "color_jitter")}
    transform = timm.data.create_transform(64, is_training=True, hflip=0, mean=[0] * 3, std=[1] * 3, **settings)
    pixels = np.zeros((64, 64, 3), np.uint8)
    pixels[:3, :3, 0] = pixels[-3:, -3:, 1] = 255
    timm.utils.random_seed(0)
    views = torch.stack([transform(Image.fromarray(pixels)) for _ in range(50)])
    assert (views[:, :2].amax((2, 3)) > 0.9).all()
    assert len(views.unique(dim=0)) > 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "own", "takes_a_size"), [("winter_vit_conv_nano", 64, True), (SWIN, 224, True), ("resnet18", 224, False)]
)
def test_the_size_is_the_models_own_and_a_flag_changes_the_windows(model, own, takes_a_size):
    assert written("--model", model, name="scratch")["img_size"] == own
    run = written("--model", model, "--size", 32, 128, name="scratch")
    assert (run["input_size"], run["ratio"], "img_size" in run) == ([3, 32, 128], [1, 1], False)
    assert run["model_kwargs"].get("img_size") == ([32, 128] if takes_a_size else None)


@pytest.mark.slow
def test_crops_have_about_the_shape_of_the_input():
    assert written("--size", 32, 128)["ratio"] == pytest.approx([3.6, 4.44])
    assert written("--size", 32, 128, name="refined_tiny")["ratio"] == pytest.approx([3, 16 / 3])


def test_a_fine_tune_never_crops_away_a_small_mark_near_a_corner():
    run = yaml.safe_load(recipes()["finetune"])
    settings = {key: run.get(key) for key in ("scale", "ratio", "color_jitter")}
    transform = timm.data.create_transform(64, is_training=True, mean=[0] * 3, std=[1] * 3, **settings)
    pixels = np.zeros((100, 100, 3), np.uint8)
    pixels[10:14, 10:14] = 255
    timm.utils.random_seed(0)
    assert all(transform(Image.fromarray(pixels)).max() > 0.5 for _ in range(50))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("epochs", "expected"), [(20, ("rkrr", [1.1, 1.4], [1, 1])), (21, ("rrc", [0.6, 1.0], [4, 4]))]
)
def test_only_a_long_run_from_scratch_crops(epochs, expected):
    run = written("--size", 32, 128, "--epochs", epochs, name="scratch")
    assert (run["train_crop_mode"], run["scale"], run["ratio"]) == expected


def test_it_prints_its_choices_and_the_next_commands(tmp_path, capsys):
    image_folders(tmp_path / "photos", "ab")
    assert written("--data-dir", "photos", "--size", 64, 80, "--epochs", 8, "--no-flips")["hflip"] == 0
    assert capsys.readouterr().err.splitlines()[1:] == [
        "model: winter_vit_tiny.swin_in22k_transfer, from pretrained weights, at 64x80 px",
        "frozen: all but the head and the last blocks",
        "photos: 8 to train on and 8 to score, in 2 classes",
        "length: 8 epochs with 2 of warm-up, batch 8",
        "crops: training sees random parts of each photo, from 90% of its area to all of it",
        "flips: off",
        "train: timm-refined train run.yaml",
        "then: timm-refined evaluate photos --model output/run/model_best.pth.tar",
    ]
    assert "# Command: timm-refined train run.yaml\n" in (tmp_path / "run.yaml").read_text()
    assert call("recipe", "scratch", "--data-dir", "photos", "--out", "a\nlr: 9 é.yaml") == 0
    assert "lr" not in yaml.safe_load((tmp_path / "a\nlr: 9 é.yaml").read_text("ascii"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--model", "winter_vit_conv_nano"], "no pretrained weights"),
        (["--model-kwargs", "in_chans=4"], "1 or 3 channels"),
        (["--model-kwargs", "num_classes=4"], "the photos decide"),
        (["--model-kwargs", "img_size=64", "--size", 32, 32], "give only one"),
        (["--size", 10**6, 64], "limit"),
        (["--model", "convnext_atto", "--size", 28, 28], "cannot take 28x28 px"),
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
    assert written("--model", "start")["pretrained_cfg_overlay"] == {"crop_mode": "squash"}


@pytest.mark.slow
def test_a_later_round_mirrors_nothing_that_the_first_did_not(tmp_path):
    checkpoint = save_checkpoint(tmp_path / "first", narrow("refined_tiny"), hflip=0.0)
    publish(checkpoint, "model")
    assert written("--model", checkpoint)["hflip"] == written("--model", "model")["hflip"] == 0


@pytest.mark.slow
def test_a_renamed_project_trains_on_whole_photos_and_evaluate_names_the_users_files(
    scripts, tmp_path, capsys, monkeypatch
):
    edge_photos(tmp_path / "old" / "my photos")
    (tmp_path / "old/my photos/validation/blue/0.png").rename(tmp_path / "old/my photos/validation/red/mislabelled.png")
    monkeypatch.chdir("old")
    written("--data-dir", "my photos", "--size", 16, 16, "--epochs", 20, name="scratch")
    train, then = (shlex.split(line)[2:] for line in capsys.readouterr().err.splitlines()[-2:])
    before = contents(tmp_path / "old")
    monkeypatch.chdir(shutil.copytree(tmp_path / "old", tmp_path / "new"))
    assert printed_results(succeeded(command(*train, "--workers", 0)).stdout)[0][0]["validation"]["top1"] > 95
    assert call(*then, "--json") == 0
    assert [each["path"] for each in json.loads(capsys.readouterr().out)["mistakes"]] == [
        "my photos/validation/red/mislabelled.png"
    ]
    assert evaluate("run-photos", then[-1]).photos == 24  # and none of the training photos' copies
    assert contents(tmp_path / "old") == before


@pytest.mark.slow
def test_a_second_round_at_another_size(scripts, tmp_path):
    flags = ["--data-dir", image_folders(tmp_path / "photos", "ab"), "--epochs", 1]
    written(*flags, "--size", 16, 32, name="scratch")
    train_py(scripts, "-c", "run.yaml")
    written(*flags, "--size", 32, 32, "--model", "output/run/last.pth.tar", out="second.yaml")
    train_py(scripts, "-c", "second.yaml")
    publish("output/second/last.pth.tar", "model")
    assert from_folder("model").pretrained_cfg["input_size"] == (3, 32, 32)
    assert written(*flags, "--model", "output/second/last.pth.tar", out="third.yaml")["model_kwargs"] == {
        "img_size": [32, 32]
    }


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
    assert 100 * evaluate(data, best).accuracy == pytest.approx(saved["metric"], abs=1e-3)

    second = written("--data-dir", data, "--model", best, "--epochs", 1, out="second.yaml")
    for key in ("model", "model_kwargs", "in_chans", "input_size", "mean", "std", "crop_pct", "class_map"):
        assert second[key] == first[key], key
    train_py(scripts, "-c", "second.yaml", "--seed", 2)
    old, new = saved["state_dict"], timm.models.load_state_dict("output/second/last.pth.tar")
    stem, *_, head, _ = old
    assert torch.cosine_similarity(old[stem].flatten(), new[stem].flatten(), 0) > 0.99
    assert torch.cosine_similarity(old[head].flatten(), new[head].flatten(), 0).abs() < 0.5
