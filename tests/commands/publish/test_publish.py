import copy
import json
import shutil
from argparse import Namespace

import pytest
import timm
import torch
from huggingface_hub import ModelCard

from helpers import (
    NARROW,
    SWIN,
    as_flags,
    assert_close,
    assert_same_weights,
    call,
    code_blocks,
    command,
    contents,
    from_folder,
    image_folders,
    narrow,
    photo,
    printed_results,
    succeeded,
    train_py,
)
from timm_refined import WeightsError, publish
from timm_refined.tools.photos.record import RECORD, write_record

FILES = ["README.md", "config.json", "model.safetensors"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def checkpoint(tmp_path):
    """Writes a checkpoint as train.py does. The first test shows that on the real one."""

    def write(weights=None, ema=None, **args):
        weights = weights or narrow("refined_tiny", num_classes=3).state_dict()
        args = Namespace(**{"model": "refined_tiny", "model_kwargs": NARROW} | args)
        torch.save({"args": args, "state_dict": weights, "state_dict_ema": ema}, tmp_path / "last.pth.tar")
        return tmp_path / "last.pth.tar"

    return write


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "own"), [("winter_vit_tiny", {"ehsa": False, "hlsa_summaries": 2}), ("refined_tiny", {"cluster_size": 9})]
)
def test_a_real_run_reloads_as_it_was_validated(scripts, tmp_path, out, capsys, name, own):
    data = image_folders(tmp_path / "data", ["Zebra", "class 10", "class 2"])
    kwargs = NARROW | {"window_size": 4} | own
    flags = ["--model", name, "--num-classes", 3, "--data-dir", data]
    flags += ["--input-size", 3, 64, 96, "--mean", 0.4, "--std", 0.3, "--crop-pct", 0.8, "--interpolation", "bilinear"]
    flags += ["--gp", "max", "--model-ema", "--model-ema-decay", 0.5, "--epochs", 1, "--warmup-epochs", 0, "-b", 4]
    flags += ["--output", tmp_path, "--experiment", "run", *as_flags(kwargs)]
    result = train_py(scripts, *flags)
    alone = shutil.move(tmp_path / "run" / "last.pth.tar", tmp_path)
    shutil.rmtree(tmp_path / "run")
    assert call("publish", alone, "--out", out, "--data-dir", data) == 0

    model = from_folder(out)
    assert sorted(contents(out)) == FILES
    assert own.items() <= json.loads((out / "config.json").read_text())["model_args"].items()
    assert_close(model.state_dict(), timm.models.load_state_dict(alone, use_ema=True), 0)
    assert model.pretrained_cfg["label_names"] == ["class 2", "class 10", "Zebra"]
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    dataset = timm.data.ImageDataset(str(data / "validation"), transform=transform)
    images, labels = next(iter(torch.utils.data.DataLoader(dataset, batch_size=12)))
    validated = printed_results(result.stdout)[0][0]["validation"]["loss"]
    assert torch.nn.functional.cross_entropy(model(images), labels).item() == pytest.approx(validated, abs=1e-5)
    assert call("predict", data / "train" / "Zebra" / "0.jpg", "--model", f"local-dir:{out}") == 0
    assert "%  class 10\n" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("force_cpu", [False, True])
def test_it_holds_the_weights_that_were_validated_and_says_which(checkpoint, out, force_cpu, caplog):
    plain, ema = narrow("refined_tiny"), narrow("refined_tiny")
    publish(checkpoint(plain.state_dict(), ema.state_dict(), model_ema_force_cpu=force_cpu), out)
    assert_same_weights(from_folder(out), plain if force_cpu else ema)
    assert ("taking the trained weights" if force_cpu else "taking the moving average") in caplog.text


@pytest.mark.slow
def test_nothing_of_the_source_carries_over_and_a_new_head_can_be_asked_for(checkpoint, out, tmp_path):
    model = narrow("refined_tiny", num_classes=1000)
    publish(checkpoint(model.state_dict(), model="refined_tiny.swin_in1k", data_dir=str(tmp_path / "gone")), out)
    text = (out / "config.json").read_text() + (out / "README.md").read_text()
    assert [word for word in ("swin_in1k", "microsoft", "tench", "license", str(tmp_path)) if word in text] == []
    config = json.loads((out / "config.json").read_text())
    assert "num_classes" not in config["model_args"]
    assert config["label_names"] == [str(index) for index in range(1000)]
    assert from_folder(out, num_classes=4).get_classifier().out_features == 4


@pytest.mark.slow
def test_class_names_stay_text_in_the_card(checkpoint, tmp_path, monkeypatch):
    names = ["```\n# heading", "<img src=x> [link](x) {{ 7 * 7 }}", "---\nlicense: mit\n---"]
    data = image_folders(tmp_path / "data", names, 1)
    out = tmp_path / "it's\n```"
    publish(checkpoint(), out, data_dir=data)
    card = ModelCard.load(out / "README.md")
    assert sorted(card.data.to_dict()) == ["library_name", "pipeline_tag", "tags"]
    usage = "".join(code for _, code in code_blocks(out / "README.md", "python"))
    classes = code_blocks(out / "README.md", "text")[-1][1]
    assert classes.splitlines() == [f"{index}: {name!r}" for index, name in enumerate(sorted(names))]
    assert "import timm_refined" in usage
    photo().save(tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)
    exec(usage, {})


@pytest.mark.slow
@pytest.mark.parametrize(("name", "arguments"), [("resnet18", {"channels": (8, 8, 8, 8)}), (SWIN, NARROW)])
def test_the_checkpoint_of_any_timm_model_is_published(name, arguments, checkpoint, out):
    model = timm.create_model(name, num_classes=3, **arguments)
    publish(checkpoint(model.state_dict(), model=name, model_kwargs=arguments, num_classes=3), out)
    assert_same_weights(from_folder(out), model)


def test_weights_that_do_not_fit_or_name_no_model_are_refused(checkpoint, out, tmp_path):
    with pytest.raises(WeightsError, match=r"cbam=False; .*cbam=True"):
        publish(checkpoint(narrow("refined_tiny", cbam=False).state_dict()), out)
    torch.save(narrow("refined_tiny").state_dict(), tmp_path / "bare.pth")
    with pytest.raises(ValueError, match=r"bare weights.*--model"):
        publish(tmp_path / "bare.pth", out)
    assert sorted(contents(tmp_path)) == ["bare.pth", "last.pth.tar"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--private"], "needs --repo"),
        (["--repo", "no-user"], "takes USER/NAME"),
        (["--repo", "a/b c"], "Repo id must use"),
        (["--license", "mit\ntags: x"], "the Hub's name for a licence"),
    ],
)
def test_bad_flags_are_refused_before_any_work(out, flags, cause, capsys):
    assert call("publish", "absent.pth", "--out", out, *flags) == 1
    assert cause in capsys.readouterr().err
    assert not out.exists()


@pytest.mark.slow
def test_upload_and_download_with_the_real_client(checkpoint, out, fake_hub, tmp_path, capsys):
    path = checkpoint(class_map={"a": 0, "b": 1, "c": 2})
    write_record(path.parent, ["0123456789abcdef"])
    out.mkdir()
    (out / "README.md").write_text("An earlier card")
    (out / ".env").write_text("not for the Hub")
    fake_hub.private["user/model"] = True
    fake_hub.files["user/model"] = {"README.md": b"---\nlicense: cc-by-4.0\n---\nBy hand"}
    flags = ["--out", out, "--repo", "user/model", "--private", "--overwrite"]
    succeeded(command("publish", path, *flags, env=fake_hub.environment))
    (out / ".env").unlink()
    (out / RECORD).unlink()  # which is kept, and not uploaded
    (out / "README.old.md").unlink()
    assert fake_hub.files == {"user/model": contents(out)}
    assert ModelCard.load(out / "README.md").data.license == "cc-by-4.0"
    assert "'hf-hub:user/model'" in (out / "README.md").read_text()
    photo().save(tmp_path / "a.png")
    flags = ["predict", tmp_path / "a.png", "--json", "--model"]
    pulled = succeeded(command(*flags, "hf-hub:user/model", env=fake_hub.environment))
    assert call(*flags, f"local-dir:{out}") == 0
    assert pulled.stdout == capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["hf auth login", "is public", "holds README.md already", "give another --license"])
def test_what_would_stop_an_upload_is_found_before_anything_is_written(checkpoint, out, fake_hub, cause):
    if cause == "hf auth login":
        del fake_hub.environment["HF_TOKEN"]
    elif "--license" not in cause:
        fake_hub.private["user/model"] = cause != "is public"
        fake_hub.files["user/model"] = {"README.md": b"By hand"}
    before = copy.deepcopy((fake_hub.private, fake_hub.files))
    flags = ["--repo", "user/model", "--private", "--license", "my-own" if "--license" in cause else "mit"]
    result = command("publish", checkpoint(), "--out", out, *flags, env=fake_hub.environment)
    assert (result.returncode, cause in result.stderr, "Traceback" in result.stderr) == (1, True, False)
    assert (out.exists(), fake_hub.private, fake_hub.files) == (False, *before)


@pytest.mark.slow
def test_a_failed_upload_says_why_and_keeps_the_folder(checkpoint, out, fake_hub):
    fake_hub.refuse_commits = True
    result = command(
        "publish", checkpoint(), "--out", out, "--repo", "user/model", "--private", env=fake_hub.environment
    )
    assert fake_hub.private == {"user/model": True}
    assert (result.returncode, "Storage quota exceeded" in result.stderr) == (1, True)
    assert (sorted(contents(out)), fake_hub.files) == (FILES, {})


@pytest.mark.slow
def test_a_model_from_the_users_own_loop_is_published_and_left_as_it_is(out):
    model = narrow("refined_tiny", in_chans=13, img_size=(32, 96)).to(memory_format=torch.channels_last).train()
    model.head.fc = torch.nn.Linear(model.num_features, 3)
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match="--mean and --std of the 13 channels"):
        publish(model, out)
    publish(torch.nn.DataParallel(model), out, labels=["a", "b", "c"], mean=torch.arange(13.0)[:, None, None], std=2)
    assert (model.training, model.pretrained_cfg) == (True, before.pretrained_cfg)
    assert_same_weights(from_folder(out), before)
    cfg = from_folder(out).pretrained_cfg
    assert (cfg["input_size"], cfg["mean"], cfg["std"]) == ((13, 32, 96), list(range(13)), [2] * 13)
    assert cfg["label_names"] == ["a", "b", "c"]


def test_the_command_takes_bare_weights_and_a_folder(out, tmp_path):
    kwargs = NARROW | {"img_size": 64, "cluster_size": 9}
    model, x = narrow("refined_tiny", **kwargs), torch.randn(1, 3, 64, 64)
    torch.save(model.state_dict(), tmp_path / "bare.pth")
    flags = ["--model", "refined_tiny", "--mean", 0.1, "--license", "mit", *as_flags(kwargs)]
    assert call("publish", tmp_path / "bare.pth", "--out", tmp_path / "first", *flags) == 0
    assert call("publish", tmp_path / "first", "--out", out) == 0
    assert_close(from_folder(out)(x), model(x), 0)
    cfg = from_folder(out).pretrained_cfg
    assert (cfg["input_size"], cfg["mean"], cfg["license"]) == ((3, 64, 64), [0.1] * 3, "mit")
