import fcntl
import json
import os
import pty
import struct
import subprocess
import sys
import termios
from argparse import Namespace

import pytest
import timm
import torch
from PIL import Image
from timm.models import save_for_hf

import timm_refined
from helpers import NARROW, SWIN, TINY, awkward_photos, call, command, from_folder, image_folders, narrow, photo

LABELS = [f"kind {index}" for index in range(10)]


@pytest.fixture
def model(tmp_path):
    model = narrow("winter_vit_tiny")
    config = {"label_names": LABELS}
    save_for_hf(model, tmp_path / "model", config, safe_serialization=True, data_config={"img_size": 64, "mean": [0.2]})
    return model


@pytest.fixture
def predict(model, tmp_path, capsys):
    def predict(*args):
        code = call("predict", "--model", f"local-dir:{tmp_path / 'model'}", *args)
        return code, *capsys.readouterr()

    return predict


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for index in range(11):  # more than a batch
        photo(index).save(tmp_path / "photos" / f"{index:02}.png")
    return tmp_path / "photos"


def test_json_holds_what_the_model_gives_with_its_own_preprocessing(model, predict, photos):
    code, out, err = predict(photos, "--json", "--topk", 3)
    assert (code, err) == (0, "")
    transform = timm.data.create_transform(64, crop_pct=0.9, interpolation="bicubic", mean=(0.2,) * 3)
    top = model(torch.stack([transform(photo(index)) for index in range(11)])).softmax(1).topk(3)
    assert [json.loads(line) for line in out.splitlines()] == [
        {
            "path": str(photos / f"{image:02}.png"),
            "predictions": [
                {"index": index, "label": LABELS[index], "probability": pytest.approx(probability, abs=1e-5)}
                for index, probability in zip(top.indices[image].tolist(), top.values[image].tolist(), strict=True)
            ],
        }
        for image in range(11)
    ]


def test_the_function_gives_the_items_of_the_command_for_paths_folders_and_images(predict, photos, tmp_path):
    paths = [photos, *awkward_photos(tmp_path)]
    expected = [json.loads(line) for line in predict(*paths, "--json", "--topk", 2)[1].splitlines()]
    assert timm_refined.predict(paths, tmp_path / "model", 2) == expected
    for path, item in zip(paths[1:], expected[-3:], strict=True):
        with Image.open(path) as image:
            first, second = timm_refined.predict([image, image], from_folder(tmp_path / "model"), topk=2)
        assert first["path"] is None
        assert (
            first["predictions"] == second["predictions"] == [pytest.approx(p, abs=1e-5) for p in item["predictions"]]
        )


def test_the_function_skips_no_photo_in_silence(model, photos):
    assert len(timm_refined.predict(photos / "00.png", model)) == 1
    (photos / "broken.jpg").write_text("<html>")
    with pytest.raises(ValueError, match=r"broken\.jpg"):
        timm_refined.predict(str(photos), model)
    with pytest.raises(TypeError, match="not Tensor"):
        timm_refined.predict(torch.zeros(1, 3, 8, 8), model)


def test_topk_beyond_the_classes_prints_them_all(predict, photos):
    path, *lines = predict(photos / "00.png", "--topk", 50)[1].splitlines()
    assert path == str(photos / "00.png")
    assert sorted(line.split("%  ")[1] for line in lines) == LABELS


@pytest.mark.parametrize("topk", ["0", "-1", "two"])
def test_a_bad_topk_is_refused(predict, photos, topk):
    with pytest.raises(SystemExit, match="2"):
        predict(photos, "--topk", topk)


def test_bad_files_are_named_and_the_others_classified(predict, photos, tmp_path):
    expected = predict(photos)[1]
    (photos / "03 broken.jpg").write_text("<html>")
    (tmp_path / "empty").mkdir()
    code, out, err = predict(tmp_path / "absent.jpg", tmp_path / "empty", photos)
    assert (code, out) == (1, expected)
    assert [line.split(str(tmp_path))[1] for line in err.splitlines()] == [
        "/empty: no images in this folder",
        "/absent.jpg: No such file or directory",
        "/photos/03 broken.jpg: not an image in a format that Pillow reads, or damaged",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["사진.png", 'a "b"\nc\x1b[2J.png', os.fsdecode(b"caf\xe9.png")])
def test_any_file_name(predict, tmp_path, name):
    photo().save(tmp_path / name)
    assert json.loads(predict(tmp_path / name, "--json")[1])["path"] == str(tmp_path / name)
    code, out, _ = predict(tmp_path / name, "--topk", 1)
    assert (code, len(out.splitlines())) == (0, 2)
    assert "\x1b" not in out


def test_a_grey_model_gets_grey_photos(predict, photos, tmp_path):
    save_for_hf(narrow("refined_tiny", in_chans=1), tmp_path / "model", safe_serialization=True)
    code, out, _ = predict(photos / "00.png", "--json")
    best = json.loads(out)["predictions"][0]
    assert (code, best["label"]) == (0, str(best["index"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("refined_huge", "Unknown model"),
        ("local-dir:absent", "there is no absent/config.json"),
        ("a/b", "hf-hub:a/b"),
        ("run/last.pth.tar", "no such file"),
        ("refined_tiny.onnx", "no such file"),
    ],
)
def test_a_bad_model_is_one_message(predict, photos, name, cause):
    code, out, err = predict(photos, "--model", name)
    assert (code, out) == (1, "")
    assert cause in err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["refined_tiny", SWIN, "test_resnet"])
def test_a_checkpoint_brings_its_preprocessing(predict, photos, tmp_path, name):
    kwargs = {} if name == "test_resnet" else NARROW
    trained = timm.create_model(name, num_classes=3, **kwargs).eval()
    data = image_folders(tmp_path / "data", "abc", 1)
    args = Namespace(model=name, model_kwargs=kwargs, num_classes=3, data_dir=str(data), mean=[0.1], crop_pct=0.7)
    torch.save({"args": args, "state_dict": trained.state_dict()}, tmp_path / "refined_tiny.pth.tar")
    code, out, _ = predict(
        photos / "00.png", "--json", "--model", tmp_path / "refined_tiny.pth.tar", "--data-dir", data
    )
    transform = timm.data.create_transform(**timm.data.resolve_data_config(vars(args), model=trained))
    expected = dict(zip("abc", trained(transform(photo())[None])[0].softmax(0).tolist(), strict=True))
    assert code == 0
    assert {p["label"]: p["probability"] for p in json.loads(out)["predictions"]} == pytest.approx(expected)


@pytest.mark.slow
def test_a_terminal_gets_progress_and_a_closed_pipe_no_traceback(model, photos, tmp_path):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    argv = [sys.executable, "-m", "timm_refined", "predict", photos, "--model", f"local-dir:{tmp_path / 'model'}"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=theirs) as process:
        process.stdout.close()
    shown = os.read(ours, 65536).decode()
    assert "0/11" in shown
    assert "Error" not in shown


@pytest.mark.parametrize("name", TINY)
@pytest.mark.slow
def test_real_photos_get_their_names(hub, data, name):
    paths = [data / "photos" / f"{synset}.jpg" for synset in ("n01440764", "n02391049", "n07753592")]
    result = command("predict", *paths, "--model", name, "--json")
    assert (result.returncode, result.stderr) == (0, "")
    labels = [json.loads(line)["predictions"][0]["label"] for line in result.stdout.splitlines()]
    assert labels == ["tench, Tinca tinca", "zebra", "banana"]


def test_outputs_that_are_not_numbers_are_an_error(model, predict, photos, tmp_path):
    model.patch_embed.proj.weight.data.fill_(3e38)
    save_for_hf(model, tmp_path / "model", safe_serialization=True)
    code, out, err = predict(photos / "00.png", "--json")
    assert (code, out) == (1, "")
    assert "00.png: the model's outputs are NaN" in err
