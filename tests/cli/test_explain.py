import sys

import pytest
from PIL import Image
from timm.models import save_for_hf

from helpers import TINY, call, full_disk, narrow


@pytest.mark.parametrize("name", TINY)
@pytest.mark.slow
def test_the_figure_holds_the_prediction_as_text(name, image, tmp_path, capsys):
    labels = {"label_names": [rf"$\nothing{index}$" for index in range(10)]}  # an error if matplotlib took it for maths
    save_for_hf(narrow(name, in_chans=1), tmp_path / "model", labels, safe_serialization=True)
    model = ["--model", f"local-dir:{tmp_path / 'model'}"]
    assert call("predict", image, "--topk", 1, *model) == 0
    prediction = capsys.readouterr().out.splitlines()[1].strip()
    assert call("explain", image, "--out", tmp_path / "new" / "figure.svg", "--point", 5, 200, *model) == 0
    assert prediction in (tmp_path / "new" / "figure.svg").read_text()
    assert call("explain", image, "--out", tmp_path / "figure.PNG", *model) == 0
    with Image.open(tmp_path / "figure.PNG") as figure:
        assert (figure.format, figure.size) == ("PNG", (1500, 960 if name == "refined_tiny" else 1280))


def test_a_bad_image_gets_predicts_error(image, tmp_path, capsys):
    save_for_hf(
        narrow("refined_tiny"), tmp_path / "model", {"label_names": list("abcdefghij")}, safe_serialization=True
    )
    image.write_bytes(image.read_bytes()[:200])
    assert call("predict", image, "--model", f"local-dir:{tmp_path / 'model'}") == 1
    expected = capsys.readouterr().err
    assert call("explain", image, "--out", tmp_path / "figure.png") == 1
    assert capsys.readouterr().err == expected
    assert not (tmp_path / "figure.png").exists()


@pytest.mark.slow
def test_a_full_disk_gives_one_line_and_leaves_the_earlier_figure(image, tmp_path, capsys):
    save_for_hf(
        narrow("refined_tiny", depths=(2,)),
        tmp_path / "model",
        {"label_names": list("abcdefghij")},
        safe_serialization=True,
    )
    (tmp_path / "figure.png").write_bytes(b"earlier")
    with full_disk():
        assert call("explain", image, "--model", tmp_path / "model", "--out", tmp_path / "figure.png") == 1
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert (tmp_path / "figure.png").read_bytes() == b"earlier"


def test_the_photo_is_never_overwritten(image, capsys):
    assert call("explain", image, "--out", image) == 1
    assert "the photo itself" in capsys.readouterr().err


def test_without_matplotlib_it_gives_the_install_command(image, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert call("explain", image, "--out", tmp_path / "figure.png") == 1
    assert "pip install matplotlib" in capsys.readouterr().err
