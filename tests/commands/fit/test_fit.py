import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image, ImageEnhance
from timm.models import save_for_hf

from helpers import (
    call,
    code_blocks,
    contents,
    edge_photos,
    from_folder,
    image_folders,
    narrow,
    photo,
    predictions,
    written,
)
from timm_refined import evaluate, export, fit, publish, register_variant
from timm_refined.tools.photos.record import RECORD

pytestmark = pytest.mark.usefixtures("here", "float32")
SMALL = {"embed_dim": 64, "depths": (1,), "num_heads": (2,), "window_size": 4, "img_size": 16}


@pytest.fixture(scope="module")
def name(tmp_path_factory):
    """A registered name with weights."""
    torch.manual_seed(0)
    torch.save(narrow("winter_vit_tiny", **SMALL).state_dict(), path := tmp_path_factory.mktemp("small") / "a.pth")
    register_variant("small_pretrained", "winter_vit_tiny", pretrained_cfg_overlay={"file": str(path)}, **SMALL)
    return "small_pretrained"


@pytest.fixture
def photos(tmp_path):
    return image_folders(Path("photos"), ["glass", "paper 10", "paper 2"], 6)


def test_the_folder_gives_the_score_that_was_told_and_every_tool_takes_it(name, photos, capsys):
    assert call("fit", photos, "--model", name, "--out", "my model", "--json", "--plot", "a.png") == 0
    out, err = capsys.readouterr()
    told, scored = json.loads(out), evaluate(photos / "validation", "my model")
    assert (told["cross_validated"], told["photos"], told["confusions"]) == (False, 18, scored.confusions)
    assert told["mistakes"] == [
        each | {"probability": pytest.approx(each["probability"], abs=1e-3)} for each in scored.mistakes
    ]
    assert "timm-refined predict PHOTO --model 'my model'" in err
    assert from_folder("my model").pretrained_cfg["label_names"] == ["glass", "paper 2", "paper 10"]
    assert Image.open("a.png").width > 1000
    assert written("--model", "my model", "--data-dir", photos)["pretrained_cfg_overlay"] == {"crop_mode": "squash"}
    publish("my model", "published")
    assert evaluate(photos, "published").method == "Left out 18 photos that the model trained on."


def test_a_name_sees_the_edge_of_a_photo_and_a_folder_keeps_its_centre_crop(name):
    edge_photos(Path("photos"))
    assert fit("photos", "whole", name).accuracy == evaluate("photos", "whole").accuracy == 1
    publish(name, "start", crop_pct=0.8)
    assert fit("photos", "centre", "start").accuracy < 0.8
    assert from_folder("centre").pretrained_cfg["crop_pct"] == 0.8


def test_shots_of_one_object_do_not_flatter_the_score(name):
    """The classes are chance, so only a head that has seen another shot of an object can know it."""
    for number in range(30):
        (folder := Path("photos", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        for shot in range(4):
            ImageEnhance.Brightness(photo(number)).enhance(1 + shot / 200).save(folder / f"{number}-{shot}.png")
    result = fit("photos", "model", name)
    assert (result.cross_validated, result.photos) == (True, 120)
    assert result.accuracy < 0.75
    assert f"120 training photos form {result.groups} groups" in result.method
    assert result.groups <= 30
    shutil.copytree("model", "forgetful", ignore=lambda *_: [RECORD])
    assert evaluate("photos", "forgetful").accuracy > 0.9  # the saved head has seen them all


def test_a_model_inherits_the_record_and_only_new_photos_are_scored(name, photos):
    fit(photos / "train", "first", name)
    with pytest.raises(ValueError, match=r"no photo is left to score.* Add new photos"):
        fit(photos / "train", "second", "first")
    (photos / "train/glass/0.jpg").rename(photos / "validation/glass/moved.jpg")
    result = fit(photos, "second", "first")
    assert (result.photos, len(result.skipped)) == (18, 1)
    assert evaluate(photos / "validation", "second").photos == 18


def test_the_record_has_no_path_and_does_not_outlast_its_model(name, photos):
    fit(photos, "model", name)
    _, *digests = Path("model", RECORD).read_text().splitlines()
    assert [len(bytes.fromhex(digest)) for digest in digests] == [8] * 18
    assert not any(digests[0].encode() in data for file, data in contents(Path("model")).items() if file != RECORD)
    publish(name, "model", overwrite=True, labels=list("abcdefghij"))
    assert not Path("model", RECORD).exists()


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_timms_own_models_work_and_their_card_is_true(architecture, photos, capsys):
    save_for_hf(timm.create_model(architecture, num_classes=0), "start", safe_serialization=True)
    assert fit(photos, "model", "start", size=(48, 32)).photos == 18
    publish("model", "published")
    assert "timm_refined plugin" not in Path("published/README.md").read_text().replace("`", "")
    photo().save("photo.jpg")
    expected, _ = predictions(capsys, "photo.jpg", "published")
    exec(code_blocks(Path("published/README.md"), "python")[0][1], {})
    assert capsys.readouterr().out.splitlines() == [f"{value:.1%} {label}" for label, value in expected.items()]


def test_a_multi_label_model_gives_way_to_one_class_a_photo(photos):
    model = narrow("winter_vit_tiny", num_classes=3, **SMALL)
    model.pretrained_cfg |= {"notes": ["task=multilabel"], "num_classes": 3}
    fit(photos, "model", model)
    assert evaluate(photos, "model").photos == 18


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--out", "taken"], "--overwrite"),
        (["--out", "photos/train/model"], "among the photos"),
        (["--out", "model", "--plot", "a.txt"], "must end in .png"),
        (["--out", "model", "--model", "winter_vit_conv_nano"], "no pretrained weights"),
        (["--out", "model", "--model", "unpooled"], "no linear head"),
        (["--out", "model", "--model", "a.onnx"], "it is an export"),
    ],
)
def test_what_cannot_work_is_refused_in_one_line_and_nothing_is_written(flags, cause, name, photos, tmp_path, capsys):
    publish(name, "taken", labels=list("abcdefghij"))
    save_for_hf(narrow("winter_vit_tiny", global_pool="", **SMALL), "unpooled")
    before = contents(tmp_path)
    assert call("fit", photos, "--model", name, *flags) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert (cause in line, contents(tmp_path)) == (True, before)


def test_bfloat16_is_used_where_the_processor_has_it(name, photos, monkeypatch):
    kinds = []
    with torch.nn.modules.module.register_module_forward_hook(
        lambda module, _, output: kinds.append(output.dtype) if isinstance(module, torch.nn.Conv2d) else None
    ):
        fit(photos, "plain", name, device="cpu")
        assert torch.bfloat16 not in kinds
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
        fit(photos, "mixed", name, device="cpu")
    assert torch.bfloat16 in kinds
    heads = [from_folder(folder).head.fc.weight.flatten() for folder in ("plain", "mixed")]
    assert torch.cosine_similarity(*heads, 0) > 0.95


@pytest.mark.slow
def test_an_export_has_no_record_and_evaluate_says_so(name, photos):
    told = fit(photos, "model", name)
    export("model", "model.onnx")
    scored = evaluate(photos, "model.onnx")
    assert (scored.accuracy, scored.photos) == (told.accuracy, 18)
    assert "holds only for photos that the model has not trained on" in scored.method
    assert Path("model", RECORD).read_bytes().split()[-1] not in Path("model.onnx").read_bytes()


@pytest.mark.slow
def test_real_photos_with_the_default_model(hub, data):
    assert fit(data / "grocery", "model", size=(128, 128)).accuracy > 0.8
