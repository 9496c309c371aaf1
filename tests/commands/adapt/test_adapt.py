import random
import shutil

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from timm.models import save_for_hf
from torch.optim.optimizer import register_optimizer_step_pre_hook

import literal
from helpers import (
    FED,
    NARROW,
    SWIN,
    TINY,
    as_flags,
    assert_close,
    assert_same_weights,
    call,
    command,
    from_folder,
    kl,
    load,
    narrow,
    photo,
    succeeded,
)
from timm_refined import WeightsError, adapt, register_variant
from timm_refined.commands.adapt import adapt as adapt_module
from timm_refined.commands.adapt import distil, progress
from timm_refined.weights.calibrate import calibrate
from timm_refined.weights.convert import convert_swin
from timm_refined.weights.parts import part_of

pytestmark = pytest.mark.filterwarnings("ignore::timm_refined.UnadaptedWeightsWarning")
SMALL = NARROW | {"img_size": 64, "window_size": 4}


@pytest.fixture
def swin(tmp_path):
    model = narrow(SWIN, num_classes=6, **SMALL)
    save_file(model.state_dict(), tmp_path / "swin.safetensors")
    return model


@pytest.fixture
def run(images, swin, tmp_path):
    def run(name, out="out", source=tmp_path / "swin.safetensors", model_kwargs=SMALL, **kwargs):
        return adapt(name, images, tmp_path / out, source, model_kwargs=model_kwargs, **FED | {"epochs": 1} | kwargs)

    return run


def test_calibration_is_the_geometric_mean_of_the_deviation_of_swins_scores(swin):
    model = load("winter_vit_tiny", swin.state_dict(), **SMALL)
    x, seen = torch.randn(5, 3, 64, 64), []
    attention = swin.layers[1].blocks[1].attn
    attention.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0]))
    swin(x)
    deviations = [(q @ k.mT / 4).std(correction=0) for q, k, _ in (literal.heads_of(attention, w, 2) for w in seen)]
    calibrate(model, x.split(3))
    assert_close(model.layers[1].blocks[1].attn.norm_weight, torch.stack(deviations).log().mean().exp().expand(2), 1e-3)


@pytest.mark.parametrize("name", TINY)
@pytest.mark.slow
def test_the_result_is_the_conversion_plus_a_small_adapter_and_closer_to_the_source(run, swin, name, tmp_path):
    run(name, epochs=30)
    converted, adapted = narrow(name, num_classes=6, **SMALL), from_folder(tmp_path / "out")
    converted.load_state_dict(convert_swin(swin.state_dict(), converted.state_dict()))
    adapter = load_file(tmp_path / "out" / "adapter.safetensors")
    assert_close(adapted.state_dict(), converted.state_dict() | adapter, 0)
    assert all(key.startswith("layers.") and (value.dim() == 1 or part_of(key)) for key, value in adapter.items())
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(adapted))
    x = torch.stack([transform(photo(100 + index)) for index in range(16)])
    assert kl(swin(x), adapted(x)) < 0.7 * kl(swin(x), converted(x))


def test_the_report_is_on_images_that_were_held_back(run, swin, tmp_path, monkeypatch):
    seen, batches = {}, adapt_module.batches

    def record(task, paths, *args, **kwargs):
        seen.setdefault(task.partition(",")[0], []).extend(paths)
        return batches(task, paths, *args, **kwargs)

    for module in (adapt_module, distil):
        monkeypatch.setattr(module, "batches", record)
    report = run("refined_tiny")
    assert (report.images, len(set(seen["distilling"])), len({*seen["distilling"], *seen["comparing"]})) == (3, 27, 30)
    model = from_folder(tmp_path / "out")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    x = torch.stack([transform(Image.open(path)) for path in set(seen["comparing"])])
    assert report.kl == pytest.approx(kl(swin(x), model(x)), abs=1e-5)
    assert report.top1 == (swin(x).argmax(1) == model(x).argmax(1)).float().mean()


@pytest.mark.slow
def test_it_is_seeded_and_leaves_the_global_generators_alone(run, tmp_path):
    states = random.getstate(), torch.get_rng_state()
    run("refined_tiny", "first")
    assert random.getstate() == states[0]
    assert torch.equal(torch.get_rng_state(), states[1])
    random.random(), torch.rand(1)
    run("refined_tiny", "same")
    run("refined_tiny", "other", seed=1)
    first, same, other = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("first", "same", "other"))
    assert first == same != other


@pytest.mark.slow
@pytest.mark.parametrize(("name", "switch"), [("refined_tiny", "cbam"), ("winter_vit_tiny", "ehsa")])
def test_a_source_without_a_head_and_a_switch_off(run, tmp_path, name, switch):
    save_file(narrow(SWIN, num_classes=0, **SMALL).state_dict(), tmp_path / "swin.safetensors")
    report = run(name, model_kwargs=SMALL | {switch: False})
    assert (report.top1, report.kl) == (None, None)
    assert report.cosine > 0.8
    assert not any(part_of(key) == switch for key in from_folder(tmp_path / "out").state_dict())


@pytest.mark.slow
def test_a_hub_source_brings_its_shape_labels_and_preprocessing(swin, images, tmp_path, fake_hub):
    save_for_hf(swin, tmp_path / "swin", {"label_names": list("abcdef")}, None, True, {"mean": [0.1], "crop_pct": 1.0})
    fake_hub.files["user/swin"] = {path.name: path.read_bytes() for path in (tmp_path / "swin").iterdir()}
    flags = ["adapt", "--model", "winter_vit_tiny", "--images", images, "--source"]
    result = succeeded(command(*flags, "user/swin", "--out", tmp_path / "out", env=fake_hub.environment))
    assert "on 3 held-back images" in result.stdout
    model = from_folder(tmp_path / "out")
    cfg = model.pretrained_cfg
    assert (cfg["label_names"], cfg["mean"], cfg["input_size"]) == (list("abcdef"), [0.1] * 3, (3, 64, 64))
    assert call(*flags, tmp_path / "swin", "--out", tmp_path / "local") == 0
    assert_same_weights(from_folder(tmp_path / "local"), model)


def test_the_source_is_not_overwritten(swin, images, tmp_path):
    save_for_hf(swin, tmp_path / "swin", safe_serialization=True)
    with pytest.raises(ValueError, match="holds the source"):
        adapt("refined_tiny", images, tmp_path / "swin", f"local-dir:{tmp_path / 'swin'}", overwrite=True)


@pytest.mark.slow
def test_our_own_arguments_reach_the_folder(run, tmp_path):
    run("refined_tiny", model_kwargs=SMALL | {"cluster_size": 8}, max_images=2)
    assert from_folder(tmp_path / "out").layers[0].blocks[1].attn.cluster.cluster_size == 8


@pytest.mark.slow
def test_bad_images_are_named_and_skipped(swin, images, tmp_path, capsys):
    (images / "broken.jpg").write_text("<html>")
    flags = ["--images", images, "--source", tmp_path / "swin.safetensors", "--out", tmp_path / "out", *as_flags(SMALL)]
    assert call("adapt", "--model", "winter_vit_tiny", "--base", SWIN, *flags) == 0
    assert f"skipping {images / 'broken.jpg'}: not an image" in capsys.readouterr().err


def test_bad_input_is_refused_and_writes_nothing(run, images, tmp_path):
    with pytest.raises(WeightsError, match=r"Swin with depths=\(2, 2, 2, 2\).*\(2, 2, 18, 2\)"):
        run("refined_small", model_kwargs={"depths": (2, 2, 18, 2)})
    with pytest.raises(ValueError, match="must be one of"):
        run("resnet18")
    with pytest.raises(ValueError, match="ehsa"):
        run("refined_tiny", model_kwargs={"ehsa": False})
    with pytest.raises(WeightsError, match="no such file"):
        run("refined_tiny", source="folder/absent.pth")
    with pytest.raises(ValueError, match="at least 2 images"):
        adapt(
            "refined_tiny",
            shutil.copytree(images, tmp_path / "one", ignore=lambda _, names: names[1:]),
            tmp_path / "out",
        )
    save_file(narrow("refined_tiny").state_dict(), tmp_path / "swin.safetensors")
    with pytest.raises(ValueError, match="bare weights"):
        run("refined_tiny")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["images", "one", "swin.safetensors"]


@pytest.fixture
def at_step(monkeypatch):
    """Do something before one step of the optimiser. Returns the steps that were begun."""
    monkeypatch.setattr(progress, "SAVE_EVERY", 0)
    plan = {}

    def before_step(*_):
        plan["steps"].append(len(plan["steps"]))
        if plan["steps"][-1] == plan["number"]:
            plan["action"]()

    def at_step(number, action):
        plan.update(number=number, action=action, steps=[])
        return plan["steps"]

    at_step(None, None)
    with register_optimizer_step_pre_hook(before_step):
        yield at_step


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.slow
@pytest.mark.parametrize("stop", [2, 5, 6])  # the phases have five and three steps
def test_a_stopped_run_continues_to_the_same_result(run, at_step, stop, tmp_path, torch_cache):
    run("refined_tiny", "whole")
    at_step(stop, interrupt)
    with pytest.raises(KeyboardInterrupt):
        run("refined_tiny")
    (saved,) = torch_cache.rglob("*.pt")
    assert not (tmp_path / "out").exists()
    assert b".jpg" not in saved.read_bytes()
    steps = at_step(None, None)
    run("refined_tiny")
    assert len(steps) == 8 - stop
    assert_same_weights(from_folder(tmp_path / "out"), from_folder(tmp_path / "whole"))
    assert not saved.exists()


@pytest.mark.slow
def test_other_settings_do_not_continue_it(run, at_step):
    at_step(3, interrupt)
    with pytest.raises(KeyboardInterrupt):
        run("refined_tiny")
    steps = at_step(None, None)
    run("refined_tiny", model_kwargs=SMALL | {"cluster_size": 8})
    assert len(steps) == 8


@pytest.mark.slow
@pytest.mark.parametrize("changed", [False, True])
def test_a_lost_folder_loses_no_work_unless_a_photo_has_changed(run, at_step, images, tmp_path, changed):
    at_step(2, lambda: images.rename(tmp_path / "away"))
    with pytest.raises(ValueError, match="No such file"):
        run("refined_tiny")
    (tmp_path / "away").rename(images)
    if changed:
        photo(99).save(images / "7.jpg")
    steps = at_step(None, None)
    run("refined_tiny")
    assert len(steps) == (8 if changed else 5)


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [{"window_size": 2, "img_size": 32}, {"global_pool": "max"}], ids=str)
def test_the_report_is_against_the_source_as_it_is(swin, images, tmp_path, arguments):
    save_for_hf(swin, tmp_path / "swin")
    register_variant("unlike_its_source", "winter_vit_tiny", ehsa=False, **arguments)
    for path in images.iterdir():  # so that it does not matter which are held back
        photo().save(path)
    report = adapt("unlike_its_source", images, tmp_path / "out", tmp_path / "swin", max_images=2)
    logits = []
    for model in (from_folder(tmp_path / "swin"), from_folder(tmp_path / "out")):
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        logits.append(model(transform(Image.open(images / "0.jpg"))[None]))
    assert report.kl == pytest.approx(kl(*logits), abs=1e-5)
    assert report.kl > 1e-3


@pytest.mark.slow
def test_bfloat16_follows_the_source_about_as_well(run):
    plain, amp = (run("refined_tiny", str(amp), epochs=4, amp=amp) for amp in (False, True))
    assert amp.cosine != plain.cosine
    assert 1 - amp.cosine < 1.5 * (1 - plain.cosine)
