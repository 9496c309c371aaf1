"""What timm's own reader finds in the folder that `recipe` hands to train.py."""

import os
import random
import shutil
import unicodedata
from pathlib import Path

import pytest
import timm
from PIL import Image, ImageDraw

from helpers import call, contents, image_folders, photo, written
from timm_refined.tools.images import open_image

pytestmark = pytest.mark.usefixtures("here")
FLAGS = ("--data-dir", "photos")


@pytest.fixture
def data(tmp_path):
    return image_folders(tmp_path / "photos", "abc")


def read_by_timm(*flags, **kwargs):
    """The class and the pixels of each training photo, and of each validation photo."""
    run = written(*FLAGS, *flags, name="scratch", **kwargs)
    names = list(run["class_map"])
    splits = (run["train_split"], run["val_split"])
    datasets = (timm.data.create_dataset("", run["data_dir"], split, class_map=run["class_map"]) for split in splits)
    return [sorted((names[each[i][1]], each[i][0].tobytes()) for i in range(len(each))) for each in datasets]


def seen_by_predict(paths):
    classes = (unicodedata.normalize("NFC", path.parent.name) for path in paths)
    return sorted(zip(classes, (open_image(path, transparency="ignored").tobytes() for path in paths), strict=True))


def save_sideways(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-200])


def add_photo(folder, seed, rng):
    """One photo as people save it, or something that is none. Returns the paths that should be read."""
    image, path = photo(seed, (24, 16)), folder / f"{seed}.jpg"
    kind = rng.choice(["plain", "sideways", "tiff", "webp", "repeated", "hidden", "checkpoints", "cut", "twice"])
    if kind == "sideways":
        save_sideways(image, path)
    elif kind == "tiff":
        save_sideways(image.convert(rng.choice(["L", "P", "CMYK"])), path := path.with_suffix(".tif"))
    elif kind == "webp":
        image.save(path := path.with_suffix(".webp"))
    elif kind == "hidden":
        image.save(folder / f"{rng.choice(['._', '.trashed-1-'])}{path.name}")
    elif kind == "checkpoints":
        (folder / ".ipynb_checkpoints").mkdir(exist_ok=True)
        image.save(folder / ".ipynb_checkpoints" / path.name)
    else:
        image.save(path)
    if kind == "repeated":
        shutil.copy(path, folder / f"{seed} (1).jpg")
    elif kind == "cut":
        cut_short(path)
    elif kind == "twice":
        shutil.copy(path, next(other for other in sorted(folder.parent.iterdir()) if other != folder))
    return [] if kind in ("hidden", "checkpoints", "cut", "twice") else [path]


@pytest.mark.parametrize("seed", range(12))
def test_train_py_reads_every_usable_photo_once_as_predict_sees_it_and_nothing_else(seed, tmp_path):
    rng, data, seeds = random.Random(seed), tmp_path / "photos", iter(range(1000))
    splits = rng.choice([[""], ["train"], ["train", "validation"], ["Train", "Val"]])
    usable, scored = [], []
    for split in splits:
        names = ["a", "b", unicodedata.normalize(rng.choice(["NFC", "NFD"]), "café")]
        folders = [data / split / name for name in (names if split == splits[0] else names[rng.randrange(2) :])]
        for folder in folders:
            folder.mkdir(parents=True)
        found = []
        for folder in folders:
            for number in (next(seeds), next(seeds)):
                photo(number).save(folder / f"{number}.png")
                found.append(folder / f"{number}.png")
            for _ in range(rng.randrange(3)):
                found += add_photo(folder, next(seeds), rng)
        usable += found
        scored += [] if split == splits[0] else found
    if rng.random() < 0.5:
        (data / splits[0] / "a" / "again").symlink_to(data / splits[0])
    before = contents(data)

    train, validation = read_by_timm()
    assert sorted(train + validation) == seen_by_predict(usable)
    assert set(seen_by_predict(scored)) <= set(validation)
    assert {name for name, _ in train} == {name for name, _ in validation} == {"a", "b", "café"}
    assert contents(data) == before


def test_clean_photos_are_read_where_they_lie(data, tmp_path):
    (data / "validation").rename(data / "val")
    (data / "validation").mkdir()
    (data / "train" / "a" / ".DS_Store").touch()
    run = written(*FLAGS)
    assert (run["data_dir"], run["val_split"], (tmp_path / "run-photos").exists()) == (str(data), "val", False)


def test_classes_may_have_the_names_of_splits(tmp_path):
    image_folders(tmp_path / "all", ["train", "valid"]).joinpath("train").rename("photos")
    assert list(written(*FLAGS)["class_map"]) == ["train", "valid"]


def test_what_is_left_out_is_named_and_a_validation_photo_is_not_trained_on(data, capsys):
    shutil.copy(data / "validation/a/0.jpg", data / "train/a/scored.jpg")
    shutil.copy(data / "train/a/1.jpg", data / "train/b/both.jpg")
    cut_short(data / "train/c/2.jpg")
    train, validation = read_by_timm()
    assert (len(train), validation) == (10, seen_by_predict(list(data.glob("validation/*/*"))))
    said = capsys.readouterr().err, Path("run-photos/left-out.txt").read_text()
    assert all(name in text for name in ("a/scored.jpg", "a/1.jpg", "b/both.jpg", "c/2.jpg") for text in said)


def drawing(ground):
    image = Image.new("RGBA", (40, 40), ground)
    ImageDraw.Draw(image).line((3, 3, 30, 35), "black", 2)
    return image


def replace_validation(data, make):
    shutil.rmtree(data / "validation")
    make(data / "train", data / "validation")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: replace_validation(data, shutil.copytree), "12 of the 12 training photos are validation"),
        (lambda data: replace_validation(data, os.symlink), "12 of the 12 training photos are validation"),
        (lambda data: drawing((0, 0, 0, 0)).save(data / "train/a/ink.png"), "a plain square in photos/train/a/ink.png"),
        (lambda data: [(data / "train/raw").mkdir(), (data / "train/raw/a.cr2").touch()], "photos/train/raw/a.cr2"),
        (lambda data: [cut_short(path) for path in data.glob("train/b/*")], "class b has no photo left"),
        (lambda data: (data / "validation/b").rename(data / "validation/B"), "class B has validation photos, but no"),
        (lambda data: shutil.copytree(data / "train/b", data / "train/a/2020"), "must lie directly in"),
        (lambda data: shutil.rmtree(data / "train"), "none named train"),
    ],
)
def test_what_cannot_be_mended_is_refused_and_nothing_is_written(spoil, cause, data, tmp_path, capsys):
    spoil(data)
    assert call("recipe", "scratch", *FLAGS, "--out", "run.yaml") == 1
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [data]


def test_transparency_that_hides_nothing_is_no_fault(data):
    drawing((255, 255, 255, 0)).save(data / "train/a/on white.png")
    drawing("black").save(data / "train/a/opaque.png")
    assert len(read_by_timm()[0]) == 14


def test_a_photo_keeps_its_side_when_labels_are_mended(tmp_path):
    image_folders(tmp_path / "all", "abc", 50).joinpath("train").rename("photos")
    _, first = read_by_timm()
    Path("photos/a/7.jpg").rename("photos/b/moved.jpg")
    _, second = read_by_timm(out="second.yaml")
    assert 15 < len(first) < 45
    assert {pixels for _, pixels in first} == {pixels for _, pixels in second}


def test_the_copy_links_to_unchanged_files_and_follows_the_photos(data):
    save_sideways(photo(7), data / "train/a/phone.jpg")
    read_by_timm()
    assert Path("run-photos/train/a/0.jpg").readlink() == data / "train/a/0.jpg"
    for change in (
        lambda: save_sideways(photo(8), data / "train/a/phone.jpg"),
        lambda: [shutil.rmtree(folder) for folder in data.glob("*/c")],
        lambda: (data / "train/a/phone.jpg").unlink(),
    ):
        change()
        expected = seen_by_predict(list(data.glob("train/*/*")))
        assert read_by_timm()[0] == seen_by_predict(list(Path("run-photos").glob("train/*/*"))) == expected


def test_a_copy_that_was_stopped_goes_on(data, monkeypatch):
    def stop(image, path, **_):
        path.write_bytes(b"half a file")
        raise KeyboardInterrupt

    save_sideways(photo(7), data / "train/b/phone.jpg")
    with monkeypatch.context() as patch:
        patch.setattr(Image.Image, "save", stop)
        assert call("recipe", "scratch", *FLAGS, "--out", "run.yaml") == 130
    assert read_by_timm()[0] == seen_by_predict(list(data.glob("train/*/*")))


def test_a_copy_never_takes_the_place_of_the_users_files(data, tmp_path):
    written(*FLAGS, "--prepare", "copy")
    photo(9).save("copy/train/a/mine.jpg")
    image_folders(tmp_path / "other", "ab", 1)
    before = contents(tmp_path)
    for place in ("copy", "other", "photos", "photos/copy", "."):
        assert call("recipe", "finetune", *FLAGS, "--prepare", place) == 1
    assert contents(tmp_path) == before


def test_a_benchmark_reads_its_data_set_as_it_is(data):
    shutil.copy(data / "train/a/1.jpg", data / "train/b/both.jpg")
    save_sideways(photo(7), data / "train/a/phone.jpg")
    assert written(*FLAGS, name="tiny-imagenet")["data_dir"] == str(data)
