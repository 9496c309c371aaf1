"""What `evaluate` may say of a model's training photos."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from helpers import as_flags, checkpoint_of, image_folders, narrow, photo, written
from timm_refined import evaluate, fit, publish
from timm_refined.tools import images
from timm_refined.tools.photos.record import UNKNOWN, read_record

pytestmark = pytest.mark.usefixtures("here", "without_download")
SMALL = ["--size", 16, 16, *as_flags({"embed_dim": 8, "depths": (1,), "num_heads": (1,)})]


@pytest.fixture
def photos():
    return image_folders(Path("photos"), "ab")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "is_whole"),
    [
        ({}, True),
        ({"data_dir": "./run-photos/", "seed": 3, "resume": "output/run/recovery-0-1.pth.tar"}, True),
        ({"data_dir": "photos"}, False),
        ({"train_split": "validation"}, False),
        ({"initial_checkpoint": "other.pth"}, False),
        ({"kd_model_name": "local-dir:teacher"}, False),
        ({"pretrained": True, "pretrained_path": "other.pth"}, False),
        ({"resume": "output/other/last.pth.tar"}, False),
    ],
    ids=str,
)
def test_a_record_is_whole_only_if_the_checkpoint_agrees(flags, is_whole, photos):
    written("--data-dir", photos, *SMALL, name="scratch")
    publish(checkpoint := checkpoint_of(**flags), "model")
    for model in (checkpoint, "model"):
        method = evaluate(photos / "validation", model).method
        assert ("None of the scored files" in method, "not all known" in method) == (is_whole, not is_whole)
        with pytest.raises(ValueError, match="trained on all 8 photos"):
            evaluate(photos / "train", model)


def test_a_run_whose_copy_another_recipe_has_changed_keeps_no_record_of_the_old_one(photos):
    written("--data-dir", photos, "--prepare", "copy", *SMALL, name="scratch")
    written("--data-dir", photos, "--prepare", "copy", *SMALL, name="scratch", out="same.yaml")
    assert UNKNOWN not in read_record(checkpoint_of())
    photo(77).save(photos / "train/a/new.jpg")
    written("--data-dir", photos, "--prepare", "copy", *SMALL, name="scratch", out="more.yaml")
    assert UNKNOWN in read_record(checkpoint_of("same.yaml"))
    assert UNKNOWN not in read_record("output/run/last.pth.tar")  # which trained before the change


@pytest.mark.slow
@pytest.mark.parametrize(("labels", "is_whole"), [(None, False), (["b", "c"], False), (["c", "d"], True)], ids=str)
def test_a_starting_model_may_know_the_photos_unless_it_has_other_classes(labels, is_whole, photos):
    publish(narrow("refined_tiny", depths=(1,), img_size=16, num_classes=2), "start", labels=labels)
    fit(photos, "model", "start")
    assert (UNKNOWN not in read_record("model")) == is_whole


def test_a_photo_is_known_by_its_bytes_where_a_decoder_gives_other_pixels(photos, small_folder, monkeypatch):
    fit(photos, "model", small_folder)
    pixels = images._pixels
    monkeypatch.setattr(images, "_pixels", lambda file: pixels(file.point(lambda value: value ^ 1)))
    with pytest.raises(ValueError, match="trained on all 8 photos"):
        evaluate(photos / "train", "model")


def test_a_scaled_photo_in_a_copy_and_its_original_are_one_photo(photos, small_folder):
    written("--data-dir", photos / "train", *SMALL, name="scratch")
    assert {Image.open(path).size for path in Path("run-photos").glob("*/*/*")} == {(16, 16), (20, 20)}
    fit(photos / "train", "of originals", small_folder)
    with pytest.raises(ValueError, match="trained on all"):
        evaluate("run-photos/validation", "of originals")
    held_out = fit("run-photos", "of the copy", small_folder).photos
    shutil.rmtree("run-photos")
    assert evaluate(photos / "train", "of the copy").photos == held_out
