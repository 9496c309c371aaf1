import os
from pathlib import Path

import pytest
import torch

from helpers import assert_same_weights, call, contents, from_folder, full_disk, narrow
from timm_refined import publish
from timm_refined.tools.load import load_model

LABELS = list("abcdefghij")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def model():
    return narrow("winter_vit_tiny", depths=(2,), img_size=32)


def test_the_folder_stays_itself_and_keeps_other_files(out, monkeypatch):
    out.mkdir()
    out.chmod(0o2770)
    before = out.stat()
    monkeypatch.chdir(out)
    publish(model(), ".")
    for name in (".gitattributes", "LICENSE", "adapter.safetensors"):
        Path(name).write_text("earlier")
    with pytest.raises(ValueError, match="--overwrite"):
        publish(model(), ".")
    publish(second := model(), ".", overwrite=True)
    assert_same_weights(from_folder(out), second)
    assert sorted(contents(out)) == [".gitattributes", "LICENSE", "README.md", "config.json", "model.safetensors"]
    assert (out.stat().st_ino, out.stat().st_mode) == (before.st_ino, before.st_mode)


def test_a_full_disk_gives_one_line_and_leaves_the_earlier_model(out, tmp_path, capsys):
    for folder in (out, tmp_path / "source"):
        publish(model(), folder, labels=LABELS)
    earlier = contents(out)
    with full_disk():
        assert call("publish", tmp_path / "source", "--out", out, "--overwrite") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"cannot write to {out}" in line
    assert contents(out) == earlier


def test_class_names_are_not_traded_for_numbers(out):
    publish(model(), out, labels=LABELS)
    earlier = contents(out)
    with pytest.raises(ValueError, match="has class names"):
        publish(model(), out, overwrite=True)
    assert contents(out) == earlier


def test_a_model_that_would_not_reload_as_it_is_replaces_nothing(out):
    publish(model(), out)
    earlier, other_activation, other_head = contents(out), model(), model()
    other_activation.layers[0].blocks[0].mlp.act = torch.nn.ReLU()
    other_head.head.fc = torch.nn.Sequential(torch.nn.Linear(16, 10))
    for changed in (other_activation, other_head):
        with pytest.raises(ValueError, match="register_variant"):
            publish(changed, out, overwrite=True)
    assert contents(out) == earlier


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_lone_file_is_no_model_to_overwrite(out, name):
    out.mkdir()
    (out / name).write_text("mine")
    with pytest.raises(ValueError, match="belongs to no model"):
        publish(model(), out, overwrite=True)
    assert contents(out) == {name: b"mine"}


@pytest.mark.parametrize("source", ["out", "out/model.safetensors", "link", "links"])
def test_the_source_is_never_overwritten(out, tmp_path, source):
    publish(model(), out)
    (tmp_path / "link").symlink_to(out)
    (tmp_path / "links").mkdir()
    for name in ("model.safetensors", "config.json"):
        (tmp_path / "links" / name).symlink_to(out / name)
    with pytest.raises(ValueError, match="holds the source"):
        publish(tmp_path / source, out, overwrite=True)


@pytest.mark.slow
@pytest.mark.parametrize("replaces", [False, True])
@pytest.mark.parametrize("stop", [1, 2, 3])
def test_a_stop_between_two_files_leaves_no_mixed_model_and_the_retry_works(out, stop, replaces, monkeypatch):
    if replaces:
        publish(model(), out, labels=LABELS, license="mit")
    replace, moved = os.replace, []

    def stopping(source, target):
        if len(moved) == stop:
            raise KeyboardInterrupt
        moved.append(replace(source, target))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", stopping)
        publish(new := model(), out, labels=LABELS[::-1], overwrite=replaces)
    with pytest.raises(ValueError, match="was stopped"):
        load_model(out)
    with pytest.raises(KeyError, match="architecture"):
        from_folder(out)
    publish(new, out, labels=LABELS[::-1], overwrite=replaces)
    assert_same_weights(from_folder(out), new)
    cfg = from_folder(out).pretrained_cfg
    assert (cfg["label_names"], cfg.get("license")) == (LABELS[::-1], "mit" if replaces else None)
