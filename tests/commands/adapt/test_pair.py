"""`adapt` follows the real source. With EHSA off the conversion is exact, so the result must equal that source."""

import json
from argparse import Namespace

import pytest
import timm
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.torch import save_file
from timm.models import save_for_hf

from helpers import FED, NARROW, SWIN, assert_close, command, from_folder, narrow, photo, save_checkpoint, succeeded
from timm_refined import WeightsError, adapt, publish
from timm_refined.tools.config import PREPROCESSING
from timm_refined.tools.load import load_model
from timm_refined.tools.outputs import usage

S3, BASE_384 = "swin_s3_tiny_224", "swin_base_patch4_window12_384"


@pytest.fixture
def follows(images, tmp_path):
    def follows(source, swin, size, options=None, **asked):
        options = (options or {}) | {"model_kwargs": {"ehsa": False} | asked, "max_images": 2}
        adapt("winter_vit_tiny", images, tmp_path / "out", source, **options)
        model, x = from_folder(tmp_path / "out"), torch.randn(1, swin.in_chans, *size)
        assert model.pretrained_cfg["input_size"][1:] == size
        assert_close(model(x), swin(x), 1e-5)
        return model.pretrained_cfg

    return follows


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kwargs", "size"),
    [
        (S3, {}, 224),
        (BASE_384, {}, 384),
        (SWIN, {"img_size": 64, "window_size": 4}, 64),
        (SWIN, {"embed_dim": 24, "depths": (1, 3), "num_heads": (3, 2), "in_chans": 1}, 224),
        (SWIN, {"head_dim": (4, 8, 8, 4), "mlp_ratio": (1, 2.7, 4, 0.3), "qkv_bias": False}, 224),
    ],
    ids=str,
)
def test_bare_weights_give_their_shape_and_the_rest_is_asked_for(follows, tmp_path, name, kwargs, size):
    swin = narrow(name, **kwargs)
    save_file(swin.state_dict(), tmp_path / "swin.safetensors")
    with pytest.raises(ValueError, match=r"Give --size H W, --mean, --std, --crop-pct, --interpolation; or .* --base"):
        follows(tmp_path / "swin.safetensors", swin, (size, size))
    assert follows(tmp_path / "swin.safetensors", swin, (size, size), FED | {"size": (size, size)})["mean"][0] == 0.5


@pytest.mark.slow
def test_bare_weights_with_the_name_of_their_model(follows, tmp_path):
    save_file((swin := narrow(BASE_384)).state_dict(), tmp_path / "swin.safetensors")
    assert follows(tmp_path / "swin.safetensors", swin, (384, 384), {"base": BASE_384})["crop_pct"] == 1.0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kwargs", "size"),
    [(S3, {}, (224, 224)), (SWIN, {"img_size": (64, 160), "window_size": (3, 5), "global_pool": "max"}, (64, 160))],
    ids=str,
)
def test_a_timm_folder(follows, tmp_path, name, kwargs, size):
    notes = {"pretrained_cfg": {"notes": ["task=multilabel", "input_img_mode=HSV"]}}
    save_for_hf(swin := narrow(name, **kwargs), tmp_path / "swin", notes, safe_serialization=True)
    for source in (tmp_path / "swin", tmp_path / "swin" / "model.safetensors"):
        said = usage(follows(source, swin, size, {"overwrite": True}))
        assert (said["activation"], said["image_mode"]) == ("sigmoid", "HSV")


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "crop"), [({}, 1.0), ({"crop_pct": 0.8}, 0.8)])
def test_a_checkpoint_brings_the_size_and_crop_of_the_model_that_it_names(follows, tmp_path, flags, crop):
    swin, args = narrow(BASE_384), Namespace(model=BASE_384, model_kwargs=NARROW, **flags)
    torch.save({"args": args, "state_dict": swin.state_dict()}, tmp_path / "last.pth.tar")
    assert follows(tmp_path / "last.pth.tar", swin, (384, 384))["crop_pct"] == crop


@pytest.mark.slow
def test_a_transformers_folder_brings_its_labels_size_window_and_processor(images, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.SwinConfig(**NARROW, image_size=128, window_size=4, id2label=dict(enumerate("kjihgfedcba")))
    transformers.SwinForImageClassification(config).save_pretrained(tmp_path / "swin")
    with pytest.raises(ValueError, match="Give --mean, --std"):
        adapt("winter_vit_tiny", images, tmp_path / "out", tmp_path / "swin", max_images=2)
    adapt("winter_vit_tiny", images, tmp_path / "out", tmp_path / "swin", max_images=2, base=SWIN)
    model = from_folder(tmp_path / "out")
    assert model.pretrained_cfg["label_names"] == list("kjihgfedcba")
    assert (model.pretrained_cfg["input_size"], model.layers[0].blocks[0].window_size) == ((3, 128, 128), (4, 4))

    transformers.ViTImageProcessor(size={"height": 128, "width": 128}).save_pretrained(tmp_path / "swin")
    adapt("winter_vit_tiny", images, tmp_path / "out", tmp_path / "swin", max_images=2, overwrite=True)
    cfg = from_folder(tmp_path / "out").pretrained_cfg
    assert [cfg[key] for key in ("mean", "crop_mode", "crop_pct", "interpolation")] == [
        [0.5] * 3,
        "squash",
        1,
        "bilinear",
    ]

    (tmp_path / "swin" / "config.json").write_text(json.dumps({"hidden_act": "relu"}))
    with pytest.raises(WeightsError, match="hidden_act='relu'"):
        adapt("winter_vit_tiny", images, tmp_path / "other", tmp_path / "swin")


@pytest.mark.slow
def test_the_source_is_resized_on_request(follows, tmp_path):
    save_for_hf(swin := narrow(SWIN), tmp_path / "swin", safe_serialization=True)
    swin.set_input_size(img_size=128, window_size=4)
    follows(tmp_path / "swin", swin, (128, 128), img_size=128, window_size=4)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("resnet18", "not one of timm's Swins"),
        (f"{SWIN}.absent", "tag"),
        ("swin_tinny", "is no file or folder"),
    ],
)
def test_a_name_that_is_no_swin_is_refused(images, tmp_path, source, cause):
    with pytest.raises((WeightsError, ValueError), match=cause):
        adapt("refined_tiny", images, tmp_path / "out", source)


@pytest.mark.slow
def test_a_real_timm_name_gives_the_shipped_model(hub, images, tmp_path):
    adapt("winter_vit_tiny", images, tmp_path / "out", f"{SWIN}.ms_in22k_ft_in1k", max_images=2)
    shipped = timm.create_model("winter_vit_tiny.swin_in22k_ft_in1k", pretrained=True)
    assert_close(from_folder(tmp_path / "out").head.fc.weight, shipped.head.fc.weight, 0)
    adapt("winter_vit_tiny.swin_in22k_ft_in1k", images, tmp_path / "default", max_images=2)
    for name in ("model.safetensors", "adapter.safetensors"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "default" / name).read_bytes()
    for out in ("out", "default"):
        assert from_folder(tmp_path / out).pretrained_cfg["label_names"][0] == "n01440764"


@pytest.mark.slow
def test_a_checkpoint_of_deits_trainer_is_bare_weights(follows, tmp_path):
    swin = narrow(SWIN)
    torch.save({"model": swin.state_dict(), "args": Namespace(model=SWIN, input_size=224)}, tmp_path / "deit.pth")
    follows(tmp_path / "deit.pth", swin, (224, 224), {"base": SWIN})


@pytest.mark.slow
def test_a_recent_checkpoint_brings_its_size_task_and_colours(follows, tmp_path):
    swin, kwargs = narrow(SWIN, img_size=64), NARROW | {"img_size": 64}
    path = save_checkpoint(tmp_path / "run", swin, model_kwargs=kwargs, task="multilabel", input_img_mode="HSV")
    said = {"activation": "sigmoid", "image_mode": "HSV", "threshold": 0.5, "transparency": "ignored"}
    assert said.items() <= usage(follows(path, swin, (64, 64))).items()


@pytest.mark.parametrize(
    "options",
    [{"do_rescale": False}, {"rescale_factor": 1 / 127.5}, {"do_rescale": False, "do_normalize": False}],
    ids=str,
)
@pytest.mark.slow
def test_the_rescaling_of_transformers_is_followed(images, tmp_path, options):
    transformers = pytest.importorskip("transformers")
    config = transformers.SwinConfig(**NARROW, image_size=64, window_size=2)
    transformers.SwinForImageClassification(config).save_pretrained(tmp_path / "swin")
    processor = transformers.ViTImageProcessor(size={"height": 64, "width": 64}, **options)
    processor.save_pretrained(tmp_path / "swin")
    adapt("winter_vit_tiny", images, tmp_path / "out", tmp_path / "swin", max_images=2)
    image = photo(size=(64, 64))
    cfg = load_model(tmp_path / "out").pretrained_cfg
    ours = timm.data.create_transform(**{key: cfg[key] for key in PREPROCESSING})(image)
    assert_close(ours, processor(image, return_tensors="pt")["pixel_values"][0].float(), 1e-4)


def test_a_hub_that_cannot_be_reached_is_not_a_source_without_a_config(images, tmp_path, monkeypatch):
    def unreachable(*_, **__):
        raise LocalEntryNotFoundError("no connection")

    monkeypatch.setattr("timm_refined.weights.read.hf_hub_download", unreachable)
    with pytest.raises(WeightsError, match="Cannot reach the Hub"):
        adapt("winter_vit_tiny", images, tmp_path / "out", "user/swin")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "label"), [("hf-hub:user/swin", "hub"), ("user/swin@refs/pr/1", "hub"), ("user/swin", "local")]
)
def test_a_prefix_or_a_revision_means_the_hub_whatever_lies_in_the_folder(images, tmp_path, fake_hub, source, label):
    for folder, name in (("on the hub", "hub"), ("user/swin", "local")):
        save_for_hf(
            narrow(SWIN, img_size=32, num_classes=2), tmp_path / folder, {"label_names": [name, "b"]}, None, True
        )
    fake_hub.files["user/swin"] = {path.name: path.read_bytes() for path in (tmp_path / "on the hub").iterdir()}
    flags = ["--model", "winter_vit_tiny", "--images", images, "--out", "out", "--source", source]
    succeeded(command("adapt", *flags, cwd=tmp_path, env=fake_hub.environment))
    assert from_folder(tmp_path / "out").pretrained_cfg["label_names"][0] == label


@pytest.mark.slow
@pytest.mark.parametrize("stated_in", ["config", "card"])
def test_the_sources_licence_wins_over_that_of_the_folder_that_is_replaced(follows, tmp_path, stated_in):
    publish(narrow("refined_tiny", depths=(1,), img_size=32), tmp_path / "out", license="mit")
    in_config = {"pretrained_cfg": {"license": "cc-by-nc-4.0" if stated_in == "config" else None}}
    save_for_hf(swin := narrow(SWIN, img_size=32), tmp_path / "swin", in_config)
    if stated_in == "card":
        (tmp_path / "swin" / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    assert follows(tmp_path / "swin", swin, (32, 32), {"overwrite": True})["license"] == "cc-by-nc-4.0"
