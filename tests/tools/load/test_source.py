import json

import pytest
import torch
from timm.models import save_for_hf

from helpers import NARROW, SWIN, call, image_folders, narrow, save_checkpoint
from timm_refined.tools.load import Options, load_model
from timm_refined.tools.load.source import find_source

pytestmark = pytest.mark.usefixtures("here")


def test_a_prefix_always_wins(tmp_path):
    for name in ("user/swin", "hf-hub:user/swin", "refined_tiny"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "config.json").touch()
    assert find_source("hf-hub:user/swin") == find_source("hf_hub:user/swin") == ("hf-hub", "user/swin")
    assert find_source("hf-hub:user/a.onnx").kind == "hf-hub"
    assert find_source("local-dir:refined_tiny") == ("local-dir", "refined_tiny")


def test_a_bare_name_that_is_both_is_refused_with_two_ways_that_work(tmp_path):
    save_for_hf(narrow("winter_vit_tiny"), tmp_path / "winter_vit_tiny")
    with pytest.raises(ValueError, match=r"write \./winter_vit_tiny; for the model, write winter_vit_tiny\.swin_in1k"):
        find_source("winter_vit_tiny")
    assert [find_source(name).kind for name in ("./winter_vit_tiny", "winter_vit_tiny.swin_in1k")] == [
        "local-dir",
        "name",
    ]


def test_a_file_of_weights_takes_the_config_beside_it(tmp_path):
    save_for_hf(narrow("refined_tiny", cluster_size=9), tmp_path, {"label_names": list("abcdefghij")}, None, True)
    from_file, from_folder = load_model(tmp_path / "model.safetensors"), load_model(tmp_path)
    assert from_file.pretrained_cfg == from_folder.pretrained_cfg
    assert from_file.layers[0].blocks[1].attn.cluster.cluster_size == 9


NEEDED = "architecture model_args pretrained_cfg model_args.embed_dim model_args.depths model_args.num_heads"
CHECKED = f"""{NEEDED} label_descriptions problem_type model_args.num_classes model_args.img_size model_args.in_chans
    model_args.global_pool pretrained_cfg.input_size pretrained_cfg.interpolation pretrained_cfg.crop_pct
    pretrained_cfg.crop_mode pretrained_cfg.mean pretrained_cfg.std"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong", "refused"),
    [
        (None, f"{NEEDED} num_classes model_args.img_size"),
        ("text", f"{CHECKED} num_classes label_names"),
        ([[]], f"{CHECKED} num_classes"),  # one name is taken for that of another head
        (-1, f"{CHECKED} label_names"),  # as the number of classes, it is timm's word for none
    ],
    ids=["null", "text", "lists", "negative"],
)
def test_a_wrong_value_in_a_config_is_refused_where_it_is_needed(wrong, refused, image, tmp_path, capsys):
    labels = {"label_names": ["a", "b"], "label_descriptions": {"a": "ant"}}
    save_for_hf(narrow("refined_tiny", depths=(1,), img_size=16, num_classes=2), tmp_path / "model", labels)
    path = tmp_path / "model" / "config.json"
    config = json.loads(path.read_text()) | {"problem_type": "single_label_classification"}
    config["model_args"] |= {"num_classes": 2, "in_chans": 3}  # which timm writes only before 1.1
    changed = {"all": wrong} | {key: config | {key: wrong} for key in config}
    for part in ("pretrained_cfg", "model_args"):
        changed |= {f"{part}.{key}": config | {part: config[part] | {key: wrong}} for key in config[part]}
    by_predict, by_recipe = set(), set()
    for key, each in changed.items():
        path.write_text(json.dumps(each))
        by_predict |= {key} if call("predict", image, "--model", "model") else set()
        by_recipe |= {key} if call("recipe", "finetune", "--model", "model") else set()
    assert by_predict == {"all", *refused.split()}
    # A run starts a new head, and resizes the windows.
    assert by_predict - by_recipe == ({"num_classes", "model_args.img_size"} if wrong is None else set())
    assert by_recipe <= by_predict
    if wrong is None:  # a null gets past no check of ours, to be caught only as the model is built
        caught = [line for line in capsys.readouterr().err.splitlines() if "--debug" in line]
        assert [line for line in caught if "its config cannot be read" not in line] == []


def test_a_bug_keeps_its_traceback_or_the_message_names_the_switch(small_folder, image, monkeypatch, capsys):
    argv = ["predict", image, "--model", small_folder]
    monkeypatch.setattr("timm_refined.models.build.load_weights", lambda *_, **__: 1 / 0)
    assert call(*argv) == 1
    assert "--debug shows the traceback" in capsys.readouterr().err
    with pytest.raises(ValueError, match="ZeroDivisionError"):
        call(*argv, "--debug")
    monkeypatch.setattr("timm_refined.tools.load.spec.stated_labels", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        call(*argv)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["predict", "explain", "export", "publish", "adapt"])
@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ("run", "run/model_best.pth.tar"),
        ("local-dir:run", "run/model_best.pth.tar"),
        ("run/args.yaml", "run/model_best.pth.tar"),
        ("model/config.json", "the model folder, model"),
    ],
)
def test_the_wrong_thing_gets_a_message_that_names_the_right_one(command, given, advice, image, tmp_path, capsys):
    swin = narrow(SWIN, depths=(2,), img_size=32)
    save_checkpoint(tmp_path / "run", swin)
    (tmp_path / "run" / "args.yaml").write_text("model: swin")
    save_for_hf(swin, tmp_path / "model", safe_serialization=True)
    flags = {
        "predict": [image, "--model"],
        "explain": [image, "--out", "a.png", "--model"],
        "export": ["--out", "a.onnx"],
        "publish": ["--out", "out"],
        "adapt": [
            "--model",
            "winter_vit_tiny",
            "--images",
            image_folders(tmp_path, "a", 1),
            "--out",
            "out",
            "--source",
        ],
    }
    assert call(command, *flags[command], given) == 1
    assert advice in capsys.readouterr().err


def test_no_message_advises_letting_a_file_run_code(image, tmp_path, capsys):
    (tmp_path / "page.pth").write_text("{not a checkpoint}")
    assert call("predict", image, "--model", "page.pth") == 1
    assert "weights_only" not in capsys.readouterr().err


@pytest.mark.parametrize("config", [None, {"model_type": "swin", "id2label": dict(enumerate("abcdefghij"))}], ids=str)
def test_only_weights_under_a_standard_name_take_the_config_and_base_always_wins(config, tmp_path):
    save_for_hf(narrow("refined_tiny"), tmp_path, {"label_names": list("abcdefghij")}, None, True)
    if config:
        (tmp_path / "config.json").write_text(json.dumps(config))
    torch.save(narrow("refined_tiny").state_dict(), "mine.pth")
    with pytest.raises(ValueError, match="--base"):
        load_model("mine.pth")
    for file in ("mine.pth", "model.safetensors"):
        assert "label_names" not in load_model(file, Options("refined_tiny", NARROW)).pretrained_cfg


def test_a_checkpoint_is_read_once(tmp_path, monkeypatch):
    path, load, reads = save_checkpoint(tmp_path, narrow("refined_tiny")), torch.load, []
    monkeypatch.setattr(torch, "load", lambda file, **kwargs: reads.append(file) or load(file, **kwargs))
    load_model(path)
    assert reads == [path]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["run/last.pth.tar", "--base", "model", "--model-kwargs", "cluster_size=16"], "leave out --model-kwargs"),
        (["model", "--model-kwargs", "cluster_size=16"], "leave out --model-kwargs"),
        (["model", "--base", "refined_tiny"], "leave out --base"),
        (["model/model.safetensors", "--model", "refined_tiny", "--base", SWIN], "give only one"),
        (["model", "--class-map", "a.txt", "--data-dir", "photos"], "give only one"),
        (["model", "--crop-pct", 90], "0.9 for 90%"),
        (["model", "--mean", 124, 116, 104], "--mean 0.486 0.455 0.408"),
        (["model", "--std", 58], "--std 0.227"),
        (["model", "--size", 64, 10**6], "limit"),
        (["model", "--crop-pct", 0.0001], "limit"),
    ],
)
def test_a_flag_is_used_or_refused(flags, cause, tmp_path, capsys):
    save_for_hf(model := narrow("refined_tiny", depths=(2,)), "model", safe_serialization=True)
    save_checkpoint(tmp_path / "run", model, model="local-dir:model")
    assert call("publish", *flags, "--out", "out") == 1
    assert cause in capsys.readouterr().err


def test_a_stored_folder_on_another_scale_still_opens():
    save_for_hf(narrow("refined_tiny", depths=(2,)), "model", data_config={"mean": [124, 116, 104], "crop_pct": 90})
    cfg = load_model("model").pretrained_cfg
    assert (cfg["mean"], cfg["crop_pct"]) == ((124, 116, 104), 90)


def test_a_config_past_the_limits_is_refused(tmp_path):
    save_for_hf(narrow("refined_tiny", depths=(2,)), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_args": {"depths": [10**7]}}))
    with pytest.raises(ValueError, match="the limit is 256"):
        load_model(tmp_path)
