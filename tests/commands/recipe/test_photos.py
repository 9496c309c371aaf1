"""What timm's own reader finds in the folder that `recipe` hands to train.py."""

import os
import random
import shutil
import unicodedata
from pathlib import Path

import pytest
import timm
from PIL import Image, ImageDraw

from helpers import (
    call,
    checkpoint_of,
    contents,
    edge_photos,
    image_folders,
    listed,
    narrow,
    photo,
    save_sideways,
    shots,
    written,
)
from timm_refined import fit, publish
from timm_refined.tools.images import open_image
from timm_refined.tools.photos.features import DEFAULT_MODEL
from timm_refined.tools.photos.folds import folds
from timm_refined.tools.photos.record import read_record

pytestmark = pytest.mark.usefixtures("here", "without_download")
FLAGS = ("--data-dir", "photos", "--size", 64, 80)  # the shape of the photos, so that they keep their pixels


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


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-200])


def add_photo(folder, seed, rng):
    """One photo as people save it, or something that is none. Returns the paths that should be read."""
    image, path = photo(seed, (20, 16)), folder / f"{seed}.jpg"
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_clean_photos_are_copied_too_and_without_out_the_recipe_names_the_copy(data, capsys):
    assert written(*FLAGS)["data_dir"] == "run-photos"
    assert call("recipe", "scratch", *FLAGS) == 0
    assert "data_dir: scratch-photos\n" in capsys.readouterr().out
    assert contents(Path("scratch-photos/train")) == contents(data / "train")


@pytest.mark.slow
def test_classes_may_have_the_names_of_splits(tmp_path):
    image_folders(tmp_path / "all", ["train", "valid"]).joinpath("train").rename("photos")
    assert list(written(*FLAGS)["class_map"]) == ["train", "valid"]


def test_what_is_left_out_is_named_and_a_validation_photo_is_not_trained_on(data, capsys):
    shutil.copy(data / "validation/a/0.jpg", data / "train/a/scored.jpg")
    shutil.copy(data / "train/a/1.jpg", data / "train/b/both.jpg")
    cut_short(data / "train/c/2.jpg")
    train, validation = read_by_timm()
    assert (len(train), validation) == (10, seen_by_predict(list(data.glob("validation/*/*"))))
    said = capsys.readouterr().err, Path("run-photos/originals.csv").read_text()
    assert all(name in text for name in ("a/scored.jpg", "a/1.jpg", "b/both.jpg", "c/2.jpg") for text in said)


def drawing(ground):
    image = Image.new("RGBA", (50, 40), ground)
    ImageDraw.Draw(image).line((3, 3, 30, 35), "black", 2)
    return image


def replace_validation(data, make):
    shutil.rmtree(data / "validation")
    make(data / "train", data / "validation")


def as_kaggle_has_it(data, *names):
    data.rename("sorted")
    for name, source in zip(names, ("train/a", "train/b"), strict=True):
        shutil.copytree(Path("sorted", source), data / name)
    shutil.rmtree("sorted")


@pytest.mark.slow
@pytest.mark.parametrize("command", [["recipe", "scratch", "--out", "run.yaml", "--data-dir"], ["fit", "--out", "out"]])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: replace_validation(data, shutil.copytree), "12 of the 12 training photos are validation"),
        (lambda data: replace_validation(data, os.symlink), "12 of the 12 training photos are validation"),
        (
            lambda data: drawing((0, 0, 0, 0)).save(data / "train/a/ink.png"),
            "a/ink.png. Give `fit` the flag --transparency white",
        ),
        (lambda data: [(data / "train/raw").mkdir(), (data / "train/raw/a.cr2").touch()], "photos/train/raw/a.cr2"),
        (lambda data: [cut_short(path) for path in data.glob("train/b/*")], "class b has no photo left"),
        (lambda data: (data / "validation/b").rename(data / "validation/B"), "class B has validation photos, but no"),
        (lambda data: shutil.copy(data / "train/b/0.jpg", data / "train"), "must lie in the folder of a class"),
        (lambda data: shutil.rmtree(data / "train"), "none named train"),
        (lambda data: as_kaggle_has_it(data, "train", "test"), "train and test in photos have no class folders"),
        (lambda data: as_kaggle_has_it(data, "Train_images", "val_images"), "have no class folders"),
    ],
)
def test_what_cannot_be_mended_is_refused_and_nothing_is_written(
    command, spoil, cause, data, small_folder, tmp_path, capsys
):
    spoil(data)
    flags = ["--model", small_folder, "--transparency", "ignored"] if command[0] == "fit" else []
    assert call(*command, "photos", *flags) == 1
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [data]


@pytest.mark.slow
def test_transparency_that_hides_nothing_is_no_fault(data):
    drawing((255, 255, 255, 0)).save(data / "train/a/on white.png")
    drawing("black").save(data / "train/a/opaque.png")
    assert len(read_by_timm()[0]) == 14


@pytest.mark.slow
def test_look_alikes_stay_on_one_side_and_metadata_do_not_redraw_it():
    shots("photos", 30, 3)
    written(*FLAGS, name="scratch")
    held_out = listed("validation")
    assert 12 <= len(held_out) <= 24
    assert {path[:-6] for path in held_out}.isdisjoint(path[:-6] for path in listed("train"))
    for path in Path("photos").glob("*/*"):
        save_sideways(Image.open(path).copy(), path)
    written(*FLAGS, name="scratch")
    assert listed("validation") == held_out


@pytest.mark.slow
@pytest.mark.parametrize("subfolders", [False, True])
def test_it_holds_out_the_first_fold_of_fit(subfolders, small_folder, monkeypatch):
    parts = []
    monkeypatch.setattr("timm_refined.commands.fit.scoring.folds", lambda *args: parts.extend(folds(*args)) or parts)
    fit(shots("photos", 20, 2, subfolders), "model", small_folder)
    train, validation = read_by_timm()
    assert listed("validation") == {str(photo.path) for photo in parts[0]}
    assert (len(train) + len(validation), {name for name, _ in validation}) == (40, {"a", "b"})


def test_a_group_that_is_held_out_for_one_class_leaves_the_others_too(data):
    shutil.rmtree(data / "validation/c")
    for path in list(data.glob("train/*/*")):
        (path.parent / path.stem).mkdir()
        path.rename(path.parent / path.stem / "same name.jpg")
    written(*FLAGS, name="scratch")
    moved = [Path(path).parts[2:4] for path in listed("validation") if "train" in path]
    assert (sorted(label for label, _ in moved), len({group for _, group in moved})) == (["a", "b", "c"], 1)
    assert len(list(Path("run-photos").glob("*/*/*"))) == 20


def test_one_photo_a_class_asks_for_more_whatever_the_model_knows(capsys):
    publish(narrow("refined_tiny", depths=(1,), num_classes=2), "start", labels=["a", "b"])
    assert call("recipe", "finetune", "--data-dir", shots("photos", 2, 1), "--model", "start") == 1
    assert "Add more photos" in capsys.readouterr().err.splitlines()[-1]


def test_the_device_can_be_named(data, capsys):
    assert call("recipe", "scratch", "--data-dir", "photos/train", "--device", "cuda:99") == 1
    assert "cannot run on cuda:99" in capsys.readouterr().err


@pytest.mark.slow
def test_no_photo_is_held_out_that_the_starting_model_has_trained_on(tmp_path, capsys):
    image_folders(tmp_path / "all", "ab", 50).joinpath("train").rename("photos")
    written(*FLAGS, name="scratch")
    trained = {Path(path).read_bytes() for path in listed("train")}
    first = checkpoint_of()
    Path("photos/c").mkdir()
    for path in Path("photos/a").glob("[12]*"):  # a class is split
        path.rename(Path("photos/c", path.name))
    written(*FLAGS, "--model", first, "--prepare", "second-photos", out="second.yaml")
    assert trained.isdisjoint(Path(path).read_bytes() for path in listed("validation", "second-photos"))
    assert read_record(first) <= read_record(checkpoint_of("second.yaml"))
    for path in Path("photos").glob("*/*"):
        if path.read_bytes() not in trained:
            path.unlink()
    assert call("recipe", "finetune", *FLAGS, "--model", first, "--out", "third.yaml") == 1
    assert "Add new photos" in capsys.readouterr().err


@pytest.mark.slow
def test_without_the_pretrained_model_it_names_the_way_out(data, monkeypatch, capsys):
    def unreachable(*_, **__):
        raise OSError("no connection")

    monkeypatch.setattr("timm_refined.commands.recipe.hold_out.DEFAULT_MODEL", DEFAULT_MODEL)
    monkeypatch.setattr("timm_refined.weights.read.hf_hub_download", unreachable)
    written(*FLAGS, name="scratch")
    written("--data-dir", shots("in subfolders", 4, 2, subfolders=True), name="scratch")
    assert call("recipe", "scratch", "--data-dir", "photos/train", "--out", "flat.yaml") == 1
    assert "a validation folder with every class avoids the need" in capsys.readouterr().err


@pytest.mark.slow
def test_the_copy_has_real_files_and_follows_the_photos(data):
    save_sideways(photo(7), data / "train/a/phone.jpg")
    photo(9).save(data / "train/a/phone.png")
    read_by_timm()
    assert not any(path.is_symlink() or path.stat().st_nlink > 1 for path in Path("run-photos").glob("*/*/*"))
    assert listed(("train", "validation")) == {str(path) for path in Path("photos").glob("*/*/*")}
    assert Path("run-photos").stat().st_mode == data.stat().st_mode
    for change in (
        lambda: save_sideways(photo(8), data / "train/a/phone.jpg"),
        lambda: [shutil.rmtree(folder) for folder in data.glob("*/c")],
        lambda: (data / "train/a/phone.jpg").unlink(),
    ):
        change()
        expected = seen_by_predict(list(data.glob("train/*/*")))
        assert read_by_timm()[0] == seen_by_predict(list(Path("run-photos").glob("train/*/*"))) == expected


@pytest.mark.slow
@pytest.mark.parametrize(("model", "sizes"), [(None, [(33, 33), (32, 32)]), ("centre", [(55, 37), (55, 37)])])
def test_a_large_photo_is_no_larger_than_the_run_can_use(model, sizes, data, small_folder):
    for split in ("train", "validation"):
        save_sideways(photo(len(split), (900, 600)), data / split / "a/large.jpg")
    publish(small_folder, "centre", crop_pct=0.875)
    written("--data-dir", "photos", "--size", 32, 32, *(["--model", model] if model else []))
    assert [Image.open(f"run-photos/{split}/a/large.png").size for split in ("train", "validation")] == sizes


@pytest.mark.slow
@pytest.mark.parametrize(("epochs", "side"), [(20, 32), (21, 41)])
def test_the_copy_has_the_pixels_for_the_crops_of_a_long_run(epochs, side, data):
    written("--data-dir", "photos", "--size", 32, 32, "--epochs", epochs, name="scratch")
    assert {Image.open(path).size for path in Path("run-photos/train").glob("*/*")} == {(side, side)}


@pytest.mark.slow
@pytest.mark.parametrize(  # a long run keeps its training photos larger, for the crops
    ("flags", "splits"), [([], ["validation"]), (["--epochs", 20], ["train", "validation"])], ids=["long", "short"]
)
def test_validation_gets_the_very_pixels_of_a_whole_photo_that_predict_gets(flags, splits):
    edge_photos(Path("photos"), 1)
    run = written("--data-dir", "photos", *flags, name="scratch")
    assert (run["pretrained_cfg_overlay"], run["crop_pct"]) == ({"crop_mode": "squash"}, 1.0)
    by_predict = timm.data.create_transform(64, crop_pct=1.0, crop_mode="squash", interpolation="bicubic")
    by_older_train_py = timm.data.create_transform(64, crop_pct=1.0, interpolation="bicubic")
    for place in (f"{split}/red/0.png" for split in splits):
        expected = by_predict(open_image(f"photos/{place}"))
        assert by_older_train_py(Image.open(f"run-photos/{place}")).equal(expected)


@pytest.mark.slow
@pytest.mark.parametrize("step", [(Image.Image, "save"), (Path, "rename")], ids=["writing", "renaming"])
def test_a_stop_leaves_the_earlier_copy(step, data, tmp_path, monkeypatch):
    real = getattr(*step)

    def stop(path, *args, **kwargs):
        if getattr(path, "name", "new") == "new":
            raise KeyboardInterrupt
        return real(path, *args, **kwargs)

    save_sideways(photo(7), data / "train/b/phone.jpg")
    written(*FLAGS, name="scratch")
    photo(8).save(data / "train/b/more.jpg")
    before = contents(tmp_path)
    monkeypatch.setattr(*step, stop)
    assert call("recipe", "scratch", *FLAGS, "--out", "run.yaml") == 130
    assert contents(tmp_path) == before


@pytest.mark.slow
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
    assert written(*FLAGS, name="tiny-imagenet")["data_dir"] == "photos"


def test_a_benchmark_is_not_given_subfolders_that_train_py_would_take_for_classes(data, capsys):
    shutil.move(data / "train/c", data / "train/a"), shutil.rmtree(data / "validation/c")
    assert call("recipe", "tiny-imagenet", *FLAGS) == 1
    assert "Add --prepare" in capsys.readouterr().err
