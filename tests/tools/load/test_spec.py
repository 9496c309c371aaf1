"""Each reader by the spec that it returns, and `override` by what it makes of one."""

import json

import pytest
import timm
import torch
from timm.models import save_for_hf

from helpers import FED, NARROW, SWIN, narrow, save_checkpoint
from timm_refined import register_variant
from timm_refined.tools.load import Options, load_model, override, read_spec

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def read(monkeypatch):
    def read(source, **options):
        with monkeypatch.context() as patch:
            patch.setattr(timm, "create_model", lambda *_, **__: pytest.fail("a reader builds nothing"))
            return override(read_spec(source, Options(**options)), Options(**options))

    return read


def test_a_name(read):
    spec = read("resnet50.a1_in1k")
    assert (spec.name, spec.num_classes, spec.license, spec.weights) == ("resnet50", 1000, "apache-2.0", None)
    assert (spec.preprocessing["input_size"], spec.preprocessing["crop_pct"]) == ((3, 288, 288), 1.0)
    register_variant("grey_and_small", "refined_tiny", img_size=48, in_chans=1)
    assert read("grey_and_small").preprocessing["input_size"] == (1, 48, 48)


def test_a_timm_folder_and_the_flags_over_it(read):
    config = {"label_names": list("abcdefghij"), "problem_type": "multi_label_classification"}
    save_for_hf(narrow("refined_tiny", depths=(2,), img_size=32), "model", config, data_config={"mean": [0.1]})
    spec = read("model")
    assert (spec.arguments["depths"], spec.labels["label_names"][0], spec.notes["task"]) == ([2], "a", "multilabel")
    flagged = read("model", size=(48, 64), std=0.5, labels=list("0123456789"))
    assert flagged.preprocessing == spec.preprocessing | {"input_size": (3, 48, 64), "std": (0.5,) * 3}
    assert (flagged.arguments, flagged.labels["label_names"][0]) == (spec.arguments, "0")


def test_a_transformers_folder(read, tmp_path):
    torch.save(narrow(SWIN, num_classes=2).state_dict(), "pytorch_model.bin")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "swin", "id2label": {"0": "a", "1": "b"}}))
    processor = {"size": 224, "resample": 2, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    spec = read(tmp_path)
    assert (spec.name, spec.arguments["embed_dim"], spec.labels["label_names"]) == (SWIN, 16, ["a", "b"])
    assert (spec.preprocessing["crop_mode"], spec.preprocessing["interpolation"]) == ("squash", "bilinear")


@pytest.mark.parametrize(
    ("args", "crop_mode"),
    [
        ({"crop_mode": "squash"}, "center"),  # which an older train.py ignored
        ({"crop_mode": "squash", "task": "classification"}, "squash"),
        ({"pretrained_cfg_overlay": {"crop_mode": "squash"}}, "squash"),  # as recipe writes it
    ],
)
def test_a_checkpoint(args, crop_mode, read, tmp_path):
    spec = read(save_checkpoint(tmp_path, narrow("refined_tiny", in_chans=1), hflip=0.0, **args))
    assert (spec.name, spec.num_classes, spec.arguments["in_chans"], spec.license) == ("refined_tiny", 10, 1, None)
    assert (spec.preprocessing["crop_mode"], spec.preprocessing["mean"]) == (crop_mode, pytest.approx([0.449]))
    assert (spec.notes["transparency"], spec.notes["flips"]) == ("ignored", "off")


@pytest.mark.parametrize(("args", "size"), [({}, 160), ({"task": "classification"}, 32)])
def test_only_a_newer_train_py_feeds_a_timm_model_the_size_that_it_was_built_for(args, size, read, tmp_path):
    path = save_checkpoint(tmp_path, timm.create_model("test_vit", img_size=32), model_kwargs={"img_size": 32}, **args)
    assert read(path).preprocessing["input_size"] == (3, size, size)


def test_a_checkpoint_never_makes_us_read_another_file(tmp_path):
    arguments = NARROW | {"checkpoint_path": "absent.pth", "pretrained": True}
    assert load_model(save_checkpoint(tmp_path, narrow("refined_tiny"), model_kwargs=arguments)).num_classes == 10


def test_bare_weights(read):
    torch.save(narrow(SWIN, img_size=64).state_dict(), "swin.pth")
    assert read("swin.pth", **FED).arguments["img_size"] == (64, 64)
    spec = read("swin.pth", base=f"{SWIN}.ms_in22k")
    assert (spec.num_classes, spec.labels, spec.license, spec.preprocessing["crop_pct"]) == (10, {}, None, 0.9)


def test_a_module_with_another_head_and_other_channels(read):
    model = narrow("refined_tiny", in_chans=5, depths=(1,))
    model.pretrained_cfg |= {"notes": ["task=multilabel", "input_img_mode=HSV"], "label_names": ["a"] * 1000}
    spec = read(model)
    assert (spec.num_classes, spec.labels, spec.preprocessing["mean"], any(spec.notes.values())) == (
        10,
        {},
        None,
        False,
    )
