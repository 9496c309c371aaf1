import gzip
from collections import defaultdict
from statistics import mean, stdev

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from helpers import ROOT, SWIN, TINY, image_folders, narrow, photo, table_rows

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::timm_refined.UnadaptedWeightsWarning")]
SMALL = {"embed_dim": 8, "depths": (2,), "num_heads": (1,)}


@pytest.fixture
def swin(monkeypatch):
    """Every model that a script builds is small, and `pretrained=True` converts this Swin."""
    weights, create = narrow(SWIN, **SMALL, num_classes=1000).state_dict(), timm.create_model

    def small(model_name, pretrained=False, **kwargs):
        defaults = {"pretrained_cfg_overlay": {"state_dict": weights}} if pretrained else {}
        return create(model_name, pretrained, **SMALL | defaults | {"out_indices": (0,)} | kwargs)

    monkeypatch.setattr(timm, "create_model", small)
    return weights


@pytest.fixture
def photos(tmp_path):
    return image_folders(tmp_path / "photos", "ab", 2)


def test_cost(script):
    cost, model = script("common"), torch.nn.Conv2d(3, 10, 4, 4)
    assert (cost.parameters(model), cost.gmacs(model, (3, 8, 8))) == (490, 4 * 480 / 1e9)


def test_features(script, table, swin, photos):
    rows = table(script("features"), photos / "train" / "a")
    assert [row[:2] for row in rows[1:5]] == [[size, name] for size in ("224", "512") for name in TINY]
    assert [row[0] for row in rows[6:]] == [SWIN, *TINY]
    assert all(0.5 < float(row[-1]) <= 1 for row in rows[1:5] + rows[6:])


def test_receptive_field(script, table, swin, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(module := script("receptive_field"), "SIZE", 128)
    monkeypatch.setattr(module, "NEAR", 48)
    shares = {row[0]: row[1] for row in table(module, photos / "train" / "a", tmp_path / "field.png")}
    assert shares["Swin-T"] == "0.0%" != shares["Refined-T"]  # two blocks of windows do not reach that far
    assert Image.open(tmp_path / "field.png").width > 500


def test_imagenet(script, table, swin, photos, tmp_path, monkeypatch):
    module, source = script("imagenet"), f"{SWIN}.ms_in1k"
    monkeypatch.setattr(module, "read_weights", lambda cfg: dict(swin))
    for name, value in {"TAGS": {source: TINY}, "UNADAPTED": {source: TINY[:1]}, "EXPORTED": TINY[1:]}.items():
        monkeypatch.setattr(module, name, value)
    (tmp_path / "classes.txt").write_text("a\nb\n")
    rows = table(module, photos / "train", tmp_path / "classes.txt", tmp_path / "out")
    assert [row[0] for row in rows] == ["Model", source, *TINY, "Source", source, "Model in int8", TINY[1]]
    assert all(row[-2].endswith("%") and 0 <= float(row[-1]) < 0.1 for row in (rows[2], rows[3], rows[5], rows[7]))


@pytest.fixture
def fashion(tmp_path):
    rng = np.random.default_rng(0)
    for split in ("train", "t10k"):
        (tmp_path / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(rng.bytes(16 + 20 * 28 * 28)))
        (tmp_path / f"{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + bytes(range(10)) * 2))
    return tmp_path


def test_reach(script, table, fashion, monkeypatch):
    module = script("reach")
    for name, value in {"STEPS": 1, "BATCH": 2, "TEST_PAIRS": 2}.items():
        monkeypatch.setattr(module, name, value)
    _, *rows = table(module, fashion, fashion / "out", "--seeds", 0)
    assert ([row[0] for row in rows], rows[0][1]) == (list(module.VARIANTS), "135,054")


def test_a_strip_has_two_items_at_its_distance_and_says_whether_they_are_alike(script):
    pool = torch.arange(1.0, 5).view(4, 1, 1, 1).expand(-1, 3, 16, 16)  # each class is one shade
    distances = np.repeat(np.arange(16, 128, 16), 4)
    images, same = script("reach").strips(pool, distances, np.random.default_rng(0))
    assert same.sum() == len(same) / 2
    for shades, distance, label in zip(images[:, 0, 0, ::16], distances, same, strict=True):
        left, right = shades.nonzero()[:, 0]
        assert (16 * (right - left), shades[left] == shades[right]) == (distance, label)


def test_own_photos_records_a_run_once(script, table, scripts, fashion):
    table(script("class_folders"), fashion, fashion / "fashion")
    assert len(list(fashion.glob("fashion/validation/9/*.png"))) == 2
    argv = [fashion / "fashion", fashion / "out", "--rows", "narrow-swin", "--seeds", 3, "--epochs", 1]
    _, row = table(script("own_photos"), scripts / "train.py", *argv, "--set", "lr=0.007")
    assert row[:5] == ["fashion", "scratch", "narrow-swin", "1", "lr=0.007"]
    (log,) = fashion.glob("out/*.log")
    assert "lr: 0.007" in log.read_text()
    assert table(script("own_photos"), "no train.py", *argv, "--set", "lr=0.007")[1] == row


def test_own_photos_scores_fit_on_the_tiles_in_both_ways(script, table, small_folder, tmp_path):
    for seed, name in enumerate(("MT_Free", "MT_Crack")):
        (tmp_path / name / "Imgs").mkdir(parents=True)
        for number in range(4, 14):
            photo(20 * seed + number).save(tmp_path / name / "Imgs" / f"exp{number % 3}_num_{number}.jpg")
    table(script("class_folders"), tmp_path, tmp_path / "tiles")
    assert sorted(path.name[-5] for path in tmp_path.glob("tiles/train/MT_Free/*")) == list("45678")
    _, *rows = table(
        script("own_photos"), "", tmp_path / "tiles", tmp_path / "out", "--recipe", "fit", "--rows", small_folder
    )
    assert [(row[0], row[4]) for row in rows] == [("tiles", ""), ("tiles", "cross-validated")]


OURS, SWIN_22K, RESNET = "winter_vit_tiny.swin_in22k_transfer", f"{SWIN}.ms_in22k_ft_in1k", "resnet50.a1_in1k"
SIX_SETS = {label: label.lower() for label in ("Grocery", "Clothing", "TrashNet", "Tiles", "Digits", "EuroSAT")}
SETS = SIX_SETS | {"Tiny ImageNet": "tiny-imagenet-20"}


def section(heading, page="docs/own-photos.md"):
    return (ROOT / page).read_text(encoding="utf-8").partition(f"## {heading}\n")[2].partition("\n## ")[0]


def printed_table(*place):
    """The cells of the table under a heading, by the first cell of their row."""
    _, *rows = table_rows(section(*place))
    return {label: cells for label, *cells in rows}


@pytest.fixture
def runs(script):
    """The recorded runs, by their data, recipe, row and settings."""
    runs = defaultdict(list)
    for run in script("own_photos").read_runs(ROOT / "experiments" / "own_photos.csv"):
        runs[run["data"], run["recipe"], run["row"], run["settings"]].append(run)
    return runs


def scores(runs, data, recipe, row):
    return [float(run["top1"]) for run in runs[data, recipe, row, ""]]


def printed(*values):
    return ", ".join(f"{value:.1f}" for value in values)


def means_of_six_sets(runs, recipe, row):
    return [mean(scores(runs, data, recipe, row)) for data in SIX_SETS.values()]


def test_the_scores_of_fit_in_the_docs_are_those_of_the_results(runs):
    models = (OURS, SWIN_22K, RESNET)
    rows = {label: [printed(*scores(runs, data, "fit", row)) for row in models] for label, data in SETS.items()}
    rows["**Mean of these six**"] = [printed(mean(means_of_six_sets(runs, "fit", row))) for row in models]
    assert printed_table("Fit") == rows
    gains = np.subtract(means_of_six_sets(runs, "fit", OURS), means_of_six_sets(runs, "fit", SWIN_22K))
    error = stdev(gains) / len(gains) ** 0.5
    assert f"by {mean(gains):.1f} points, with a standard error of {error:.1f}." in section("Fit")


def test_the_reported_scores_in_the_docs_are_those_of_the_results(runs):
    objects = {"ETH-80, a subfolder for each object": "eth-80", "ETH-80, without subfolders": "eth-80-flat"}
    rows = {}
    for label, data in (SIX_SETS | objects).items():
        (reported,) = runs[data, "fit", OURS, "cross-validated"]
        validated = scores(runs, data, "fit", OURS)
        rows[label] = [printed(float(reported["top1"])), reported["interval"], printed(*validated)]
    assert printed_table("How near is the reported score?") == rows


def test_the_scores_of_fine_tunes_in_the_docs_are_those_of_the_results(runs):
    rows = {}
    for label, data in SETS.items():
        ours, swin = scores(runs, data, "finetune", OURS), scores(runs, data, "finetune", SWIN_22K)
        rows[label] = [printed(*ours), printed(mean(ours)), printed(*swin), printed(mean(swin))]
    assert printed_table("Fine-tuning") == rows


def test_the_scores_from_scratch_in_the_docs_are_those_of_the_results(runs):
    rows = {}
    for label, row in {"`winter_vit_conv_nano`": "nano", "Narrow Swin": "narrow-swin", "ResNet": "resnet"}.items():
        (run,) = runs["tiny-imagenet", "scratch", row, ""]
        assert {each["epochs"] for each in [run, *runs["fashion-mnist", "scratch", row, ""]]} == {"10"}
        fashion = scores(runs, "fashion-mnist", "scratch", row)
        rows[label] = [printed(float(run["top1"])), printed(float(run["seconds"]) / 60), printed(*fashion)]
    assert printed_table("From scratch") == rows


def test_the_scores_in_the_readme_are_those_of_the_results(runs):
    fit, finetune, scratch = printed_table("Where we lead, and where we do not", "README.md").values()
    assert fit == [printed(mean(means_of_six_sets(runs, "fit", row))) for row in (OURS, SWIN_22K, RESNET)]
    assert finetune[:2] == [printed(mean(means_of_six_sets(runs, "finetune", row))) for row in (OURS, SWIN_22K)]
    assert scratch == [
        printed(*scores(runs, "tiny-imagenet", "scratch", row)) for row in ("nano", "narrow-swin", "resnet")
    ]


def test_make_eval(script, table, tmp_path):
    validation = tmp_path / "acuity" / "ILSVRC2012_VAL_SET"
    (validation / "data").mkdir(parents=True)
    for number in (347, 3268):
        photo(size=(227, 227)).save(validation / "data" / f"val_{number:08}.JPEG")
    (validation / "dataset.txt").write_text("./data/val_00000347.JPEG, 340\r\n./data/val_00003268.JPEG, 1\r\n")
    photo().save(tmp_path / "n01440764_tench.JPEG")
    table(script("make_eval"), tmp_path / "eval", "--acuity", tmp_path / "acuity", "--samples", tmp_path)
    sizes = {str(path.relative_to(tmp_path / "eval")): Image.open(path).size for path in tmp_path.glob("eval/**/*.jpg")}
    assert sizes == {"imagenet-val/n02391049/val_00000347.jpg": (224, 224), "photos/n01440764.jpg": (256, 256)}
