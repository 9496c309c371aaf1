import json
import pickle
import tarfile

import pytest
import timm
from timm.models import save_for_hf

from helpers import SWIN, call, from_folder, image_folders, narrow, predictions, save_checkpoint
from timm_refined import publish
from timm_refined.tools.load import Options, load_model
from timm_refined.tools.onnx_file import ExportedModel
from timm_refined.tools.outputs import class_names

SMALL = {"embed_dim": 16, "depths": (2,), "num_heads": (2,), "window_size": 4, "img_size": 32}


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """A checkpoint that names the folder `photos`, which may hold anything by now."""
    monkeypatch.chdir(tmp_path)
    image_folders(tmp_path / "photos", ["glass", "metal", "paper"], 1)
    (tmp_path / "map.txt").write_text("fox\ncat\ndog\n")

    def trained(name="winter_vit_tiny", **args):
        model = narrow(name, num_classes=3, **SMALL)
        return save_checkpoint(tmp_path / "run", model, model_kwargs=SMALL, img_size=32, data_dir="photos", **args)

    return trained


def names(source, **options):
    return class_names(load_model(source, Options(**options)).pretrained_cfg)


@pytest.mark.parametrize("args", [{}, {"class_map": "map.txt"}], ids=str)
def test_a_path_that_a_checkpoint_mentions_is_never_read(trained, args, image, capsys):
    labels, err = predictions(capsys, image, trained(**args))
    assert sorted(labels) == ["0", "1", "2"]
    assert err == "timm-refined: note: the classes are numbers; --class-map or --data-dir names them\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "expected"),
    [(["--class-map", "map.txt"], ["fox", "cat", "dog"]), (["--data-dir", "photos"], ["glass", "metal", "paper"])],
)
@pytest.mark.parametrize(
    "command", ["predict", "explain", "publish", "adapt", pytest.param("export", marks=pytest.mark.slow)]
)
def test_every_command_takes_the_names_by_either_flag(command, flags, expected, trained, image, tmp_path, capsys):
    path = trained(SWIN if command == "adapt" else "winter_vit_tiny")
    arguments = {
        "predict": [image, "--json", "--model", path],
        "explain": [image, "--model", path, "--out", "a.svg"],
        "publish": [path, "--out", "out"],
        "adapt": ["--source", path, "--model", "winter_vit_tiny", "--images", "photos", "--out", "out"],
        "export": [path, "--out", "a.onnx"],
    }
    assert call(command, *arguments[command], *flags) == 0
    if command == "predict":
        found = json.loads(capsys.readouterr().out)["predictions"]
        assert {each["index"]: each["label"] for each in found} == dict(enumerate(expected))
    elif command == "explain":
        assert all(f"%  {name}" in (tmp_path / "a.svg").read_text() for name in expected)
    else:
        model = ExportedModel(tmp_path / "a.onnx") if command == "export" else from_folder("out")
        assert model.pretrained_cfg["label_names"] == expected


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"class_map": {"no": 1, "01": 0, "고양이": 2}}, ["01", "no", "고양이"]),
        ({"class_map": {"cat": 0, "kitten": 0, "dog": 2}}, ["cat + kitten", "1", "dog"]),
        ({"task": "multilabel", "dataset": "hfds/user/pets", "target_key": "fur,wings,fins"}, ["fur", "wings", "fins"]),
    ],
    ids=ascii,
)
def test_names_that_the_checkpoint_holds(trained, args, expected):
    assert names(trained(**args)) == expected


@pytest.mark.parametrize("text", ["pear\n사과\nfig", "pear\r\n사과\r\nfig\r\n", "pear \n 사과\nfig\n\n\n"], ids=ascii)
def test_a_class_map_as_people_save_it(trained, tmp_path, text):
    (tmp_path / "map.txt").write_bytes(text.encode())
    assert names(trained(), class_map="map.txt") == ["pear", "사과", "fig"]


@pytest.mark.parametrize(
    ("file", "data", "cause"),
    [
        ("map.txt", "a\nb\nc".encode("utf-16"), "UTF-8"),
        ("map.txt", b"a\nb\nc\nd", "4 entries"),
        ("map.txt", "a\nb\nc".encode("utf-8-sig"), "byte order mark"),
        ("map.txt", b"", "0 entries"),
        ("map.txt", b"a\nb\na", "'a' 2 times"),
        ("map.pkl", pickle.dumps({0: "a", 1: "b"}), "must map names to indices"),
        ("map.pkl", pickle.dumps({"a": -1}), "must map names to indices"),
    ],
)
def test_a_class_map_that_cannot_be_right_is_refused(trained, tmp_path, file, data, cause):
    (tmp_path / file).write_bytes(data)
    with pytest.raises(ValueError, match=cause):
        names(trained(), class_map=file)


@pytest.mark.parametrize(
    ("classes", "args", "cause"),
    [
        (["Cat", "cat", "dog"], {}, "by chance"),
        (["01", "1", "dog"], {}, "by chance"),
        ("abcd", {}, "has 4 classes, but the model has 3"),
        ("abc", {"dataset": "hfds/user/pets"}, "give --class-map"),
        ("abc", {"class_map": "map.txt"}, "give --class-map, not --data-dir"),
    ],
)
def test_folders_that_do_not_show_the_order_are_refused(trained, tmp_path, classes, args, cause):
    with pytest.raises(ValueError, match=cause):
        names(trained(**args), data_dir=image_folders(tmp_path / "other", classes, 1))


def test_folders_are_read_from_the_runs_split(trained, tmp_path):
    (tmp_path / "photos" / "train").rename(tmp_path / "photos" / "fit")
    (tmp_path / "photos" / "validation" / "glass").rename(tmp_path / "photos" / "validation" / "other")
    assert names(trained(train_split="fit"), data_dir="photos") == ["glass", "metal", "paper"]


@pytest.mark.parametrize("published", [False, True])
def test_folders_never_change_a_models_own_names_or_their_order(trained, tmp_path, published):
    model = trained(class_map={"fox": 0, "cat": 1, "dog": 2})
    if published:
        publish(model, model := tmp_path / "model")
    assert names(model, data_dir=image_folders(tmp_path / "pets", ["cat", "dog", "fox"], 1)) == ["fox", "cat", "dog"]
    for folder, cause in [("photos", "lacks the model's class cat"), ("absent", "there is no absent")]:
        with pytest.raises(ValueError, match=cause):
            names(model, data_dir=folder)


def test_a_run_with_torchvisions_reader_has_its_order(trained, tmp_path):
    data, dataset = image_folders(tmp_path / "insects", ["ant", "bee", "Wasp"], 1), "torch/image_folder"
    assert names(trained(), data_dir=data) == ["ant", "bee", "Wasp"]
    assert names(trained(dataset=dataset), data_dir=data) == ["Wasp", "ant", "bee"]
    assert names(trained(dataset=dataset, class_map={"ant": 0, "bee": 1, "Wasp": 2})) == ["Wasp", "ant", "bee"]


def test_a_tar_file_and_wordnet_ids(trained, tmp_path):
    image_folders(tmp_path / "synsets", ["n01440764", "n02391049", "n07753592"], 1)
    with tarfile.open("photos.tar", "w") as archive:
        archive.add("synsets/train", "train")
    assert names(trained(), data_dir="photos.tar") == ["tench, Tinca tinca", "zebra", "banana"]


@pytest.mark.parametrize("saved", [list("abcde"), {"0": "a", "4": "e"}], ids=str)
@pytest.mark.parametrize("count", [3, 5, 7])
def test_names_for_another_head_are_not_used(saved, count):
    model = narrow("refined_tiny", num_classes=5)
    model.pretrained_cfg.update(label_names=saved, num_classes=5)
    assert names(model)[::4] == ["a", "e"]
    model.reset_classifier(count)
    assert names(model) == [str(index) for index in range(count)]


def test_a_users_own_1000_classes_are_not_imagenets(tmp_path):
    save_for_hf(swin := narrow(SWIN, num_classes=1000, **SMALL), tmp_path)
    overlay = {"state_dict": swin.state_dict()}
    converted = timm.create_model("winter_vit_tiny", True, pretrained_cfg_overlay=overlay, **SMALL)
    assert [names(source)[0] for source in (swin, tmp_path, converted)] == ["0"] * 3
