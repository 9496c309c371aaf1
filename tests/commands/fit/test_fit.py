import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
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
    shots,
    written,
)
from timm_refined import evaluate, export, fit, publish, register_variant
from timm_refined.tools.photos.record import RECORD
from timm_refined.tools.scoring.scores import wilson_interval

pytestmark = pytest.mark.usefixtures("here", "float32")
SMALL = {"embed_dim": 64, "depths": (1,), "num_heads": (2,), "window_size": 4, "img_size": 16}


@pytest.fixture(scope="module")
def name(tmp_path_factory):
    """A registered name with a tag, as published weights have."""
    torch.manual_seed(0)
    torch.save(narrow("winter_vit_tiny", **SMALL).state_dict(), path := tmp_path_factory.mktemp("small") / "a.pth")
    overlay = {"file": str(path), "tag": "published", "num_classes": 10}
    register_variant("small_pretrained", "winter_vit_tiny", pretrained_cfg_overlay=overlay, **SMALL)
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
    assert evaluate(photos, "published").method.startswith("Left out 18 photos that the model trained on.")


@pytest.mark.slow
def test_a_name_sees_the_edge_of_a_photo_and_a_folder_keeps_its_centre_crop(name):
    edge_photos(Path("photos"))
    assert fit("photos", "whole", name).accuracy == evaluate("photos", "whole").accuracy == 1
    publish(name, "start", crop_pct=0.8)
    assert fit("photos", "centre", "start").accuracy < 0.8
    assert from_folder("centre").pretrained_cfg["crop_pct"] == 0.8


@pytest.mark.slow
def test_shots_of_one_object_do_not_flatter_the_score(name):
    """The classes are chance, so only a head that has seen another shot of an object can know it."""
    shots("photos", 30, 4)
    result = fit("photos", "model", name)
    assert (result.cross_validated, result.photos) == (True, 120)
    assert result.accuracy < 0.75
    assert f"120 training photos form {result.groups} groups" in result.method
    assert result.groups <= 30
    assert "guessed" in result.method and "subfolders" in result.method
    shutil.copytree("model", "forgetful", ignore=lambda *_: [RECORD])
    assert evaluate("photos", "forgetful").accuracy > 0.9  # the saved head has seen them all


def test_subfolders_stay_in_one_fold_and_the_interval_counts_them(name):
    result = fit(shots("photos", 16, 5, subfolders=True), "model", name)
    assert (result.photos, result.groups, result.majority) == (80, 16, 0.5)
    assert result.accuracy < 0.7
    assert result.interval == wilson_interval(result.accuracy, 16)
    assert "your subfolders" in result.method and "guess" not in result.method


def test_a_group_on_both_sides_is_named(name):
    shots("photos/train", 4, 2, subfolders=True)
    Path("photos/validation/b/object 2").mkdir(parents=True)
    photo(99).save("photos/validation/b/object 2/new.png")
    for result in (fit("photos", "model", name), evaluate("photos", "model")):
        assert "flatters the score: object 2." in result.method
    assert "Only these classes had new groups to score: b." in Path("model/README.md").read_text()


@pytest.mark.slow
def test_near_copies_in_a_validation_folder_are_counted_and_the_others_scored_alone(name):
    shots("photos/train", 20, 2)
    for number in range(20):
        (folder := Path("photos/validation", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        photo(100 + number).save(folder / f"new{number}.png")
    clean = fit("photos", "model", name)
    for path in Path("photos/train").glob("*/*-1.png"):
        path.rename(Path("photos/validation", path.parent.name, path.name))
    result = fit("photos", "model", name, overwrite=True)
    new_mistakes = [each for each in result.mistakes if "new" in each["path"]]
    assert (clean.near_copies, result.near_copies) == (0, 20)
    assert result.accuracy_without_near_copies == 1 - len(new_mistakes) / 20 < result.accuracy


@pytest.mark.slow
@pytest.mark.parametrize("per_class", [1, 6])
def test_one_video_a_class_gives_a_model_without_a_score_and_the_way_to_one(per_class, name, capsys):
    publish(narrow("winter_vit_tiny", num_classes=2, **SMALL), "knows them", labels=["a", "b"])
    assert call("fit", shots("photos", 2, per_class), "--out", "model", "--model", "knows them", "--plot", "a.png") == 0
    out = capsys.readouterr().out
    assert "Add more photos: a second video or subfolder" in out and "Accuracy" not in out
    assert fit("photos", "again", name).accuracy is None
    assert next(iter(predictions(capsys, "photos/b/1-0.png", "model")[0])) == "b"


@pytest.mark.slow
def test_it_says_why_it_scores_few_photos_after_a_model_that_saw_most(name):
    fit(shots("photos", 8, 2, subfolders=True), "first", name)
    result = fit(shots("photos", 10, 2, subfolders=True), "second", "first")
    assert result.photos == 4
    assert "16 of them are not scored, since the model to start from has trained on them" in result.method


@pytest.mark.slow
def test_a_model_whose_logits_have_a_second_source_is_refused(photos):
    volo = timm.create_model("volo_d1_224", img_size=32)
    with pytest.raises(ValueError, match="alone gives its logits"):
        fit(photos, "model", volo)


@pytest.mark.slow
def test_a_model_inherits_the_record_and_only_new_photos_are_scored(name, photos):
    fit(photos / "train", "first", name)
    with pytest.raises(ValueError, match=r"no photo is left to score.* Add new photos, or leave out --model"):
        fit(photos / "train", "second", "first")
    (photos / "train/glass/0.jpg").rename(photos / "validation/glass/moved.jpg")
    result = fit(photos, "second", "first")
    assert (result.photos, len(result.skipped)) == (18, 1)
    assert evaluate(photos / "validation", "second").photos == 18


def test_the_record_has_no_path_and_does_not_outlast_its_model(name, photos):
    fit(photos, "model", name)
    _, *digests = Path("model", RECORD).read_text().splitlines()
    assert [len(bytes.fromhex(digest)) for digest in digests] == [8] * 36  # of the pixels, and of the bytes
    assert not any(digests[0].encode() in data for file, data in contents(Path("model")).items() if file != RECORD)
    publish(name, "model", overwrite=True, labels=list("abcdefghij"))
    assert not Path("model", RECORD).exists()


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_timms_own_models_work_and_their_card_is_true(architecture, photos, capsys):
    save_for_hf(timm.create_model(architecture, num_classes=0), "start", safe_serialization=True)
    assert fit(photos, "model", "start", size=(48, 32)).photos == 18
    publish("model", "published")
    photo().save("photo.jpg")
    expected, _ = predictions(capsys, "photo.jpg", "published")
    _, (_, with_timm) = code_blocks(Path("published/README.md"), "python")
    assert "timm_refined" not in with_timm
    exec(with_timm, {})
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


@pytest.mark.slow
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
    assert "not all known" in scored.method
    assert Path("model", RECORD).read_bytes().split()[-1] not in Path("model.onnx").read_bytes()


@pytest.mark.slow
def test_real_photos_with_the_default_model(hub, data):
    assert fit(data / "grocery", "model", size=(128, 128)).accuracy > 0.8
