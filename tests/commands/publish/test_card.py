import ast
import re

import pytest
from huggingface_hub import ModelCard

from helpers import (
    awkward_photos,
    call,
    code_blocks,
    from_folder,
    narrow,
    photo,
    predictions,
    save_checkpoint,
    save_sideways,
)
from timm_refined import publish


@pytest.fixture
def trained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    class_map = {"cat": 0, "dog": 1, "fox": 2}

    def trained(**args):
        model = narrow("winter_vit_tiny", num_classes=3)
        return save_checkpoint(tmp_path / "run", model, 71.25, class_map=class_map, img_size=64, **args)

    return trained


@pytest.mark.parametrize(
    ("args", "transparency"),
    [
        ({}, "white"),
        ({"task": "multilabel"}, None),
        ({"pretrained_cfg_overlay": {"crop_mode": "squash"}}, None),
        ({"input_img_mode": "HSV"}, None),
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_examples_print_what_predict_gives_for_awkward_photos(trained, args, transparency, tmp_path, capsys):
    publish(trained(**args), "model", transparency=transparency)
    (_, with_predict), (_, with_timm) = code_blocks(tmp_path / "model" / "README.md", "python")
    save_sideways(photo(), tmp_path / "phone.jpg")
    for path in [tmp_path / "phone.jpg", *awkward_photos(tmp_path)]:
        expected = predictions(capsys, path.replace("photo.jpg"), "model")[0]
        exec(with_predict, {})
        (item,) = ast.literal_eval(capsys.readouterr().out)
        assert {entry["label"]: entry["probability"] for entry in item["predictions"]} == expected
        if path.name in ("phone.jpg", "cut-out.png"):  # the short example leaves odd files to `predict`
            exec(with_timm, {})
            assert capsys.readouterr().out.splitlines() == [f"{value:.1%} {name}" for name, value in expected.items()]


@pytest.mark.slow
def test_it_has_the_preprocessing_and_the_score_but_no_install_by_name(trained, tmp_path):
    publish(trained(crop_pct=0.8, eval_metric="top5"), "model")
    text = (tmp_path / "model" / "README.md").read_text()
    for words in ("\ncrop_pct: 0.8\n", "\ninput_size: (3, 64, 64)\n", "top5 = 71.25"):
        assert words in text
    assert not re.search("https?:|pip install|validation", text)


@pytest.mark.slow
def test_a_licence_reaches_the_card_and_the_config_and_outlasts_edits_and_overwriting(trained, tmp_path, capsys):
    assert call("publish", trained(), "--out", "model", "--license", "CC-BY-4.0") == 0
    card = tmp_path / "model" / "README.md"
    assert "starting weights" not in card.read_text()
    card.write_bytes(card.read_bytes().replace(b"\n", b"\r\n") + b"My words.")
    assert call("publish", trained(), "--out", "model", "--overwrite") == 0
    assert "keeping the licence of model, cc-by-4.0" in capsys.readouterr().err
    assert ModelCard.load(card).data.license == from_folder("model").pretrained_cfg["license"] == "cc-by-4.0"
    assert "starting weights" in card.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_new_card_is_always_the_readme_and_only_an_edited_one_is_kept(trained, tmp_path, encoding):
    publish(trained(crop_pct=0.5), "model", license="mit")
    publish(trained(), "model", overwrite=True)  # over a card that differs, but that nobody edited
    card, edited = tmp_path / "model" / "README.md", {}
    written = card.read_text()
    for kept_as in ("README.old.md", "README.old1.md"):
        edited[kept_as] = f"{written}Für Tiere, {kept_as}".encode(encoding)
        card.write_bytes(edited[kept_as])
        publish(trained(), "model", overwrite=True)
    publish(trained(), "model", overwrite=True)
    assert card.read_text() == written
    assert {path.name: path.read_bytes() for path in card.parent.glob("README.old*")} == edited
