import json
import shutil
import unicodedata
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image

from helpers import call, narrow, save_checkpoint, save_sideways
from timm_refined import evaluate, publish
from timm_refined.cli.report import evaluation_lines
from timm_refined.tools.images import open_image
from timm_refined.tools.photos.photo import digest_of
from timm_refined.tools.photos.record import RECORD, write_record
from timm_refined.tools.plotting import save_figure
from timm_refined.tools.scoring.figure import draw_evaluation
from timm_refined.tools.scoring.scores import Outcome, score, wilson_interval

pytestmark = pytest.mark.usefixtures("here")
LABELS = ["red", "green", "bléu"]
SMALL = {"embed_dim": 16, "depths": (1,), "num_heads": (2,), "window_size": 4, "img_size": 16}


@pytest.fixture
def model():
    """Its logits are the means of the three channels."""
    model = timm.create_model("test_resnet", num_classes=3)
    model.forward = lambda images: images.mean((2, 3))
    model.pretrained_cfg |= {"label_names": LABELS, "num_classes": 3, "mean": (0,) * 3, "std": (1,) * 3}
    return model


@pytest.fixture
def photos(tmp_path):
    colours = {
        "red": [(200, 0, 0), (100, 0, 0), (0, 100, 0), (0, 255, 0)],
        "green": [(0, 200, 0), (0, 0, 150)],
        unicodedata.normalize("NFD", "bléu"): [(0, 0, 200), (0, 0, 90)],
    }
    for name, each in colours.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        for index, colour in enumerate(each):
            Image.new("RGB", (20, 20), colour).save(tmp_path / "photos" / name / f"{index}.png")
    return Path("photos")


def test_folders_are_matched_by_name_and_the_most_confident_mistake_comes_first(model, photos):
    evaluation = evaluate(photos, model)
    assert evaluation.mistakes[0]["probability"] == pytest.approx(torch.e / (torch.e + 2))
    assert evaluation_lines(evaluation) == [
        "Accuracy: 62.5% of 8 photos (95% interval: 30.6% to 86.3%)",
        "Always answering the commonest class would get 50.0%.",
        "The photos that the model saw are not all known, so this score holds only if these are new.",
        "",
        "Classes, the worst first",
        "   50.0% of 4     red",
        "   50.0% of 2     green",
        "  100.0% of 2     bléu",
        "",
        "Accuracy by confidence",
        "   75.0% of 4     answers with a probability of 50% or more",
        "",
        "Most confused",
        "       2  red, taken for green",
        "       1  green, taken for bléu",
        "",
        "Wrong photos, the most confident first",
        "   57.6%  photos/red/3.png: red, taken for green",
        "   47.4%  photos/green/1.png: green, taken for bléu",
        "   42.5%  photos/red/2.png: red, taken for green",
    ]


@pytest.mark.parametrize(("right", "expected"), [(0, (0, 0.2775)), (8, (0.4902, 0.9433)), (10, (0.7225, 1))])
def test_the_interval_is_wilsons(right, expected):
    assert wilson_interval(right / 10, 10) == pytest.approx(expected, abs=1e-4)


def test_the_interval_counts_groups_and_confident_answers_are_scored_apart():
    answers = [(0, 0.995, "x"), (0, 0.9, "x"), (1, 0.7, "x"), (1, 0.4, "y")]
    evaluation = score([Outcome("", 0, *answer) for answer in answers], ["a", "b"], [], "")
    assert evaluation.interval == wilson_interval(0.5, 4**2 / (3**2 + 1))
    assert evaluation.by_confidence == [
        {"probability": 0.5, "photos": 3, "accuracy": 2 / 3},
        {"probability": 0.7, "photos": 3, "accuracy": 2 / 3},
        {"probability": 0.9, "photos": 2, "accuracy": 1},
        {"probability": 0.99, "photos": 1, "accuracy": 1},
    ]


def test_subfolders_are_the_groups_of_the_interval(model, photos):
    for path in list(photos.glob("*/*")):
        (path.parent / path.stem).mkdir()
        path.rename(path.parent / path.stem / path.name)
    evaluation = evaluate(photos, model)
    assert (evaluation.photos, evaluation.interval) == (8, wilson_interval(0.625, 8**2 / (9 + 9 + 1 + 1)))


def test_a_photo_in_two_classes_is_left_out(model, photos):
    shutil.copy(photos / "red/0.png", photos / "green/also.png")
    evaluation = evaluate(photos, model)
    assert evaluation.photos == 7
    assert [line.partition(":")[0] for line in evaluation.skipped] == ["photos/green/also.png", "photos/red/0.png"]


def test_a_test_folder_is_scored_unless_there_is_a_validation_folder(model, photos, caplog):
    shutil.copytree(photos / "red", "all/train/red")
    shutil.copytree(photos / "green", "all/test/green")
    assert [each["label"] for each in evaluate("all", model).classes] == ["green"]
    shutil.copytree(photos / "red", "all/val/red")
    assert [each["label"] for each in evaluate("all", model).classes] == ["red"]
    assert "not used: all/test" in caplog.text


@pytest.mark.slow
def test_the_picture_has_the_counts_and_both_labels(model, photos):
    matrix, mistakes = draw_evaluation(evaluate(photos, model, plot="a.png")).subfigs
    counts = {text.get_position(): text.get_text() for text in matrix.axes[0].texts}
    assert counts == {(0, 0): "2", (1, 0): "2", (1, 1): "1", (2, 1): "1", (2, 2): "2"}
    assert mistakes.axes[0].get_title() == "3.png\nlabelled red\npredicted green, 58%"
    assert mistakes.axes[0].images[0].get_array()[0, 0].tolist() == [0, 255, 0]
    assert Image.open("a.png").width > 1000


@pytest.mark.slow
def test_a_thousand_classes_stay_readable(image, tmp_path):
    outcomes = [Outcome(str(image), label, label // 2, 0.5, label) for label in range(1000)]
    evaluation = score(outcomes, [f"$class_{index}^$" for index in range(1000)], [], "")
    assert len(evaluation_lines(evaluation)) < 50
    (figure := draw_evaluation(evaluation)).savefig(tmp_path / "a.png")
    assert figure.subfigs[0].axes[0].images[0].get_array().shape == (20, 20)


@pytest.mark.slow
def test_what_is_not_scored_is_named_and_makes_the_exit_code_1(photos, capsys):
    publish(narrow("winter_vit_tiny", num_classes=3, **SMALL), "model", labels=LABELS)
    assert call("evaluate", photos, "--model", "model", "--json") == 0
    clean = json.loads(capsys.readouterr().out)
    shutil.copytree(photos / "green", photos / "Green ")
    shutil.copy(photos / "red/0.png", photos / "loose.png")
    (photos / "red" / "page.jpg").write_text("<html>")
    (photos / "red" / "._0.png").write_text("hidden")
    assert call("evaluate", photos, "--model", "model", "--json") == 1
    out, err = capsys.readouterr()
    assert json.loads(out) | {"skipped": []} == clean
    assert [line.split(": ")[3] for line in err.splitlines()] == [
        "photos/red/._0.png",
        "photos/Green ",
        "photos/loose.png",
        "photos/red/page.jpg",
    ]


@pytest.mark.parametrize(
    ("classes", "args", "cause"),
    [
        (0, {}, "no classifier head"),
        (3, {"task": "multilabel"}, "several labels"),
        (3, {}, "name them with --class-map"),
        (2, {"class_map": {"cat": 0, "dog": 1}}, "which has cat, dog"),
    ],
)
def test_a_model_that_cannot_be_scored_is_refused(classes, args, cause, photos, tmp_path):
    trained = narrow("winter_vit_tiny", num_classes=classes, **SMALL)
    with pytest.raises(ValueError, match=cause):
        evaluate(photos, save_checkpoint(tmp_path / "run", trained, model_kwargs=SMALL, img_size=16, **args))


def rename(photos, *names):
    for folder, name in zip(sorted(photos.iterdir(), reverse=True), names, strict=True):  # red, green, bléu
        folder.rename(photos / name) if name else shutil.rmtree(folder)


@pytest.mark.parametrize("names", [("1", "2", "3"), ("1", "2", None), ("0", "2", None)])
def test_folders_that_do_not_count_from_0_are_not_taken_for_the_numbers_of_unnamed_classes(names, model, photos):
    rename(photos, *names)
    del model.pretrained_cfg["label_names"]
    with pytest.raises(ValueError, match="classes are numbers"):
        evaluate(photos, model)


def test_classes_that_are_named_by_numbers_are_matched_as_words_are(model, photos):
    rename(photos, "0", "1", "3")
    evaluation = evaluate(photos, model, labels=["0", "1", "2"])
    assert (evaluation.photos, evaluation.accuracy) == (6, 0.5)
    assert evaluation.skipped == ["photos/3: no single class of the model has this name (photos: 2)"]


def test_photos_in_the_record_are_left_out_whatever_their_name_and_metadata(photos):
    publish(narrow("winter_vit_tiny", num_classes=3, **SMALL), "model", labels=LABELS)
    write_record(Path("model"), [digest_of(open_image(path)) for path in photos.glob("red/*")])
    save_sideways(Image.open(photos / "red/0.png"), photos / "green/again.tif")
    evaluation = evaluate(photos, "model")
    assert (evaluation.photos, evaluation.method[:18]) == (4, "Left out 5 photos ")
    rename(photos, "red", None, None)
    with pytest.raises(ValueError, match="trained on all 4 photos"):
        evaluate(photos, "model")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoding", "newline", "is_read"), [("utf-8-sig", "\r\n", True), ("utf-16", "\n", False), ("utf-8", ",", False)]
)
def test_a_record_that_was_saved_again_is_read_or_refused(encoding, newline, is_read, photos, capsys):
    publish(narrow("winter_vit_tiny", num_classes=3, **SMALL), "model", labels=LABELS)
    write_record(Path("model"), [digest_of(open_image(photos / "red/0.png"))])
    record = Path("model", RECORD)
    record.write_bytes(record.read_text().replace("\n", newline).encode(encoding))
    assert call("evaluate", photos, "--model", "model") == (0 if is_read else 1)
    assert ("of 7 photos" if is_read else "is damaged") in "".join(capsys.readouterr())


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_every_class_gets_a_label_of_its_own_that_can_be_drawn(image, caplog):
    names = ["고양이", "猫", "a very long class name, left", "a very long class name, right", "x" * 30, "x" * 31]
    outcomes = [Outcome(str(image), label, (label + 1) % 6, 0.5, label) for label in range(6)]
    figure = draw_evaluation(score(outcomes, names, [], ""))
    save_figure(figure, Path("a.png"))  # a missing glyph would be a warning
    labels = [text.get_text() for text in figure.subfigs[0].axes[0].get_yticklabels()]
    assert len(set(labels)) == 6
    assert (labels[2][-4:], labels[3][-5:]) == ("left", "right")
    assert labels[0] == "고양이" or f"{labels[0]} is 고양이" in caplog.text


def test_the_picture_never_replaces_a_photo(model, photos):
    with pytest.raises(ValueError, match="among the photos"):
        evaluate(photos, model, plot=photos / "red" / "0.png")


def test_an_exported_file_gives_the_score_of_its_model(photos):
    released = Path(__file__).parents[1] / "released" / "0.1.0"
    for number, folder in enumerate(sorted(photos.iterdir())):
        folder.rename(photos / str(number))
    file, folder = (evaluate(photos, released / name) for name in ("winter_vit_tiny.onnx", "winter_vit_tiny"))
    assert (file.photos, file.classes, file.confusions) == (8, folder.classes, folder.confusions)
