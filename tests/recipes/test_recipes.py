import csv
import math
import re
import runpy

import pytest
import timm
import torch
import yaml
from timm.optim import create_optimizer_v2, optimizer_kwargs
from timm.scheduler import create_scheduler_v2, scheduler_kwargs

from helpers import NARROW, SWIN, as_flags, call, command, image_folders, narrow, printed_results, succeeded, train_py
from timm_refined.recipes import recipes

MODELS = ["refined_tiny", "refined_small", "winter_vit_tiny", "winter_vit_conv_tiny"]
ABLATIONS = {
    "imagenet100_baseline": set(),
    "imagenet100_skip": {"stage_skip"},
    "imagenet100_ehsa": {"ehsa"},
    "imagenet100_hlsa": {"hlsa"},
    "imagenet100_all": {"stage_skip", "ehsa", "hlsa"},
}
NAMES = [*MODELS, *ABLATIONS, "finetune", "scratch", "tiny-imagenet"]


def recipe(name):
    return yaml.safe_load(recipes()[name])


@pytest.fixture(scope="module")
def parser(scripts):
    return runpy.run_path(str(scripts / "train.py"))["parser"]


def test_without_a_name_they_are_listed(capsys):
    assert call("recipe") == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == sorted(NAMES)


def test_an_unknown_name_gets_the_known_ones(capsys):
    with pytest.raises(SystemExit, match="2"):
        call("recipe", "../finetune")
    assert "winter_vit_tiny" in capsys.readouterr().err


def test_out_writes_utf8_and_keeps_an_edited_file(tmp_path):
    path = tmp_path / "finetune.yaml"
    assert call("recipe", "finetune", "--out", path) == call("recipe", "finetune", "--out", path) == 0
    assert yaml.safe_load(path.read_bytes().decode("utf-8")) == recipe("finetune")
    path.write_text("lr: 0.5")
    assert call("recipe", "finetune", "--out", path) == call("recipe", "--out", path) == 1
    assert path.read_text() == "lr: 0.5"


@pytest.mark.parametrize("name", NAMES)
def test_every_key_is_train_pys_and_has_its_type(parser, name):
    actions = {action.dest: action for action in parser._actions}
    for key, value in recipe(name).items():
        assert key in actions
        kind = bool if actions[key].nargs == 0 else actions[key].type or (dict, str)
        assert all(isinstance(item, kind) for item in (value if isinstance(value, list) else [value])), key


@pytest.mark.parametrize("name", [*MODELS, *ABLATIONS])
def test_the_optimiser_and_schedule_are_the_papers(parser, name):
    args = parser.parse_args([])
    vars(args).update(recipe(name))
    optimiser = create_optimizer_v2(torch.nn.Linear(2, 2), **optimizer_kwargs(args))
    scheduler, epochs = create_scheduler_v2(optimiser, **scheduler_kwargs(args), updates_per_epoch=1251)
    assert (type(optimiser), optimiser.param_groups[1]["weight_decay"], epochs) == (torch.optim.AdamW, 0.05, 300)
    at_20 = 1e-5 + (1e-3 - 1e-5) * (1 + math.cos(math.pi * 20 / 300)) / 2  # the cosine runs beneath the warm-up
    for epoch, rate in [(0, 1e-6), (10, (1e-3 + 1e-6) / 2), (20, at_20), (300, 1e-5)]:
        scheduler.step_update(epoch * 1251)
        assert optimiser.param_groups[0]["lr"] == pytest.approx(rate)


def test_the_imagenet_recipes_differ_only_where_they_should():
    base = recipe("winter_vit_tiny")
    assert (base["model"], base["drop_path"]) == ("winter_vit_tiny", 0.2)
    assert recipe("refined_tiny") == base | {"model": "refined_tiny"}
    assert recipe("winter_vit_conv_tiny") == base | {"model": "winter_vit_conv_tiny"}
    assert recipe("refined_small") == base | {"model": "refined_small", "drop_path": 0.3}
    for name, parts in ABLATIONS.items():
        switches = {switch: switch in parts for switch in ("ehsa", "hlsa", "stage_skip")}
        assert recipe(name) == base | {"num_classes": 100, "class_map": "CLASSES.txt", "model_kwargs": switches}


def train(scripts, tmp_path, name, *flags):
    """A recipe as it is, on a few small images. Returns the log."""
    (tmp_path / "recipe.yaml").write_text(recipes()[name])
    flags += ("--data-dir", tmp_path / "data", "--batch-size", 4, "--img-size", 64)
    flags += ("--output", tmp_path, "--experiment", "run", "--checkpoint-hist", 1)
    return train_py(scripts, "-c", tmp_path / "recipe.yaml", *flags).stderr


@pytest.mark.parametrize("name", ["refined_tiny", "winter_vit_conv_tiny"])
@pytest.mark.slow
def test_train_py_trains_and_resumes_and_validate_py_agrees(scripts, tmp_path, name):
    image_folders(tmp_path / "data", ["a", "b"])
    model = ("--num-classes", 2, *as_flags({"embed_dim": 16, "num_heads": NARROW["num_heads"]}))
    last = tmp_path / "run" / "last.pth.tar"
    train(scripts, tmp_path, name, "--epochs", 1, *model)
    first = timm.models.load_state_dict(last)
    log = train(scripts, tmp_path, name, "--epochs", 2, "--resume", last, *model)
    assert "Train: 1 " in log
    assert "Train: 0 " not in log
    assert not torch.equal(timm.models.load_state_dict(last)["head.fc.weight"], first["head.fc.weight"])

    flags = ["--data-dir", tmp_path / "data", "--device", "cpu", "--workers", 0, "--img-size", 64, "--crop-pct", 0.875]
    result = succeeded(command("run", scripts / "validate.py", "--model", name, "--checkpoint", last, *flags, *model))
    summary = list(csv.DictReader((tmp_path / "run" / "summary.csv").read_text().splitlines()))[-1]
    assert printed_results(result.stdout)[0]["top1"] == float(summary["eval_top1"])
    loss = float(re.search(r"Loss: +([\d.]+)", result.stderr)[1])
    assert loss == pytest.approx(float(summary["eval_loss"]), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["refined_tiny", "winter_vit_tiny"])
def test_train_py_with_torchscript(scripts, tmp_path, name):
    image_folders(tmp_path / "data", ["a", "b"], per_class=6)
    flags = ("--torchscript", "--layer-decay", 0.8, "--epochs", 2, "--num-classes", 2, *as_flags(NARROW))
    assert "Train: 1 " in train(scripts, tmp_path, name, *flags)


@pytest.mark.slow
def test_an_ablation_builds_its_model_and_takes_a_class_map(scripts, tmp_path):
    image_folders(tmp_path / "data", ["a", "b", "left out"], per_class=2)
    (tmp_path / "classes.txt").write_text("b\na\n")
    log = train(scripts, tmp_path, "imagenet100_skip", "--epochs", 1, "--class-map", tmp_path / "classes.txt")
    assert f"param count:{28_288_354 - 900 * 769 + 192 + 384 + 768}\n" in log


@pytest.mark.slow
def test_finetune_starts_from_a_swin(scripts, tmp_path):
    image_folders(tmp_path / "data", ["a", "b"])
    swin = narrow(SWIN).state_dict()
    torch.save(swin, tmp_path / "swin.pth")
    train(
        scripts, tmp_path, "finetune", "--num-classes", 2, "--pretrained-path", tmp_path / "swin.pth", *as_flags(NARROW)
    )
    moved = timm.models.load_state_dict(tmp_path / "run" / "last.pth.tar")["norm.weight"] - swin["norm.weight"]
    assert 0 < moved.abs().max() < 0.01
    assert recipe("finetune")["drop_path"] == 0.1
